"""What is set up before a job's first step, and undone after its last."""

import logging
from collections.abc import Awaitable, Callable

from stoker.errors import StokerError
from stoker_agent.core.state import JobRecord
from stoker_agent.hooks.confinement import Confinement
from stoker_agent.hooks.hook import Hook
from stoker_agent.hooks.scratch import Scratch
from stoker_agent.hooks.site_scripts import SiteScripts
from stoker_agent.keeper.protocol import Account
from stoker_agent.site import Site

log = logging.getLogger(__name__)


class Hooks:
    def __init__(self, site: Site) -> None:
        # Undone in reverse: no process is left when the epilog runs, and the scratch folder is still there.
        self._hooks: list[Hook] = [Scratch(site), SiteScripts(site), Confinement(site)]

    async def prepare(self, record: JobRecord, account: Account) -> None:
        for hook in self._hooks:
            await hook.prepare(record, account)

    async def release(self, record: JobRecord) -> str:
        """Returns why the node should be drained, if it should."""
        return await self._undo(record, lambda hook: hook.release(record))

    async def discard(self, record: JobRecord) -> None:
        await self._undo(record, lambda hook: hook.discard(record))

    async def _undo(self, record: JobRecord, act: Callable[[Hook], Awaitable[None]]) -> str:
        """One that fails does not keep the others from running."""
        faults = []
        for hook in reversed(self._hooks):
            try:
                await act(hook)
            except (StokerError, OSError) as fault:
                log.error("job %s: %s", record.key, fault)
                faults.append(str(fault))
        return "; ".join(faults)
