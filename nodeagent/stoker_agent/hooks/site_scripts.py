"""The site's prolog and epilog. The keeper runs them, so each runs once even if the agent is killed meanwhile."""

from stoker.errors import StokerError
from stoker_agent.accounts import own_account
from stoker_agent.core.environment import epilog_environment, prolog_environment
from stoker_agent.core.launches import NULL_DEVICE
from stoker_agent.core.state import JobRecord
from stoker_agent.hooks.hook import Hook
from stoker_agent.keeper.protocol import Account, Forget, Launch, Outcome, Task


class SiteScripts(Hook):
    async def prepare(self, record: JobRecord, account: Account) -> None:
        if program := record.settings.prolog:
            await self._run(
                record, "prolog", program, prolog_environment(record.job, self._site.facts(record, account))
            )

    async def release(self, record: JobRecord) -> None:
        if (program := record.settings.epilog) and record.end:
            # It also follows a prolog that failed, and then the record has no account.
            user = record.job.user
            account = record.account or Account(user.name, user.uid, user.gid, [], home="/", shell="")
            variables = epilog_environment(record.job, self._site.facts(record, account), record.end.exit)
            await self._run(record, "epilog", program, variables)

    async def discard(self, record: JobRecord) -> None:
        keepers = self._site.keepers
        for role, program in (("prolog", record.settings.prolog), ("epilog", record.settings.epilog)):
            for keeper in keepers.names if program else ():
                keepers.tell(keeper, Forget(f"{record.key}.{role}"))

    async def _run(self, record: JobRecord, role: str, program: str, variables: dict[str, str]) -> None:
        log = str(self._site.layout.agent_log(self._site.name))
        task = Task(0, [program], variables, input=NULL_DEVICE, output=log, error=log)
        limit = record.settings.hook_timeout_seconds
        launch = Launch(f"{record.key}.{role}", own_account(), [task], directory="/", time_limit_seconds=limit)
        if failure := _failure(await self._site.keepers.run(record.keeper, launch), limit):
            raise StokerError(f"{role.capitalize()} error for job {record.job.id}: {failure}")


def _failure(outcome: Outcome, limit_seconds: int) -> str:
    [(code, signal)] = outcome.exits
    if signal and outcome.timed_out:
        return f"it did not end within {limit_seconds} s"
    if signal:
        return f"it was killed by signal {signal}"
    return outcome.launch_error or (f"it exited with status {code}" if code else "")
