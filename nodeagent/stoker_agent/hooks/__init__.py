"""What is set up before a job's first step, and undone after its last."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from stoker.errors import StokerError
from stoker_agent.core.events import Cleaned
from stoker_agent.core.state import JobRecord
from stoker_agent.hooks.confinement import Confinement
from stoker_agent.hooks.hook import Hook, JobFault
from stoker_agent.hooks.scratch import Scratch
from stoker_agent.hooks.site_scripts import SiteScripts
from stoker_agent.keeper.protocol import Account
from stoker_agent.site import Site

log = logging.getLogger(__name__)


class Hooks:
    def __init__(self, site: Site, mounting: Sequence[Hook], runs: Hook) -> None:
        # Undone in reverse: no process or mount is left when the epilog runs, and the scratch folder is still there.
        self._hooks: list[Hook] = [Scratch(site), SiteScripts(site), *mounting, Confinement(site), runs]

    async def prepare(self, record: JobRecord, account: Account) -> None:
        for hook in self._hooks:
            await hook.prepare(record, account)

    async def release(self, record: JobRecord) -> Cleaned:
        faults = await self._undo(record, lambda hook: hook.release(record))
        drain_reason = "; ".join(str(fault) for fault in faults if not isinstance(fault, JobFault))
        failure = "; ".join(str(fault) for fault in faults if isinstance(fault, JobFault))
        return Cleaned(record.key, drain_reason, failure)

    async def discard(self, record: JobRecord) -> None:
        await self._undo(record, lambda hook: hook.discard(record))

    async def _undo(self, record: JobRecord, act: Callable[[Hook], Awaitable[None]]) -> list[Exception]:
        """One that fails does not keep the others from running."""
        faults: list[Exception] = []
        for hook in reversed(self._hooks):
            try:
                await act(hook)
            except (StokerError, OSError) as fault:
                log.error("job %s: %s", record.key, fault)
                faults.append(fault)
        return faults
