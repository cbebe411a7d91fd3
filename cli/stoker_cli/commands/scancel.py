"""scancel: cancel or signal jobs, array tasks and steps."""

import signal
from collections.abc import AsyncIterator

from stoker import selectors
from stoker.errors import StokerError
from stoker.jobs import has_ended
from stoker.options.scancel import SCANCEL, Settings
from stoker.selectors import selector_of
from stoker.text import decode, defused
from stoker_cli import listing
from stoker_cli.invocation import Invocation
from stoker_cli.selection import JobFilter, Selectors, job_query, user_names
from stoker_protos.access_pb2 import OPERATOR
from stoker_protos.controller_pb2 import JobControl, JobControlOutcome, JobSelector
from stoker_protos.job_pb2 import PENDING, Job

Failure = JobControlOutcome.Failure

_GONE = (Failure.UNKNOWN_JOB, Failure.ALREADY_ENDED)


async def run(call: Invocation) -> int:
    settings, operands = SCANCEL.parse(call.caller.arguments, call.caller.environ)
    targets = selectors.parse(",".join(operands))
    filtered = _has_filter(settings)
    # An operand that is empty, as from an unset variable, must not leave a filter to match every job.
    if not targets and (operands or not filtered):
        raise StokerError("No job identification provided; give job ids, or a filter such as --me or --name")
    status = 0
    if filtered or settings.interactive:
        if targets:
            status = await _report(call, settings, await _unknown(call, targets), tolerated=False)
        targets = [target async for target in _search(call, settings, targets)]
    elif settings.clusters:
        await listing.describe_cluster(call, settings.clusters, brief=True)
    if targets:
        if settings.verbose:
            await _announce(call, settings, targets)
        outcome = await call.cluster.control_jobs(_control(settings, targets))
        # A job that a filter found may have ended since, and one that is gone needs no cancelling.
        status |= await _report(call, settings, list(outcome.failures), tolerated=filtered or _terminates(settings))
    return status


def _has_filter(settings: Settings) -> bool:
    lists = settings.users, settings.names, settings.partitions, settings.accounts, settings.qos, settings.wckeys
    return any([*lists, settings.reservations, settings.nodes is not None, settings.states, settings.mine])


def _terminates(settings: Settings) -> bool:
    return settings.signal in (None, signal.SIGKILL)


def _control(settings: Settings, targets: list[JobSelector]) -> JobControl:
    if settings.signal is None:
        return JobControl(jobs=targets, cancel=JobControl.Cancel())
    to_script, to_steps = settings.batch or settings.full, settings.full or not settings.batch
    return JobControl(
        jobs=targets, signal=JobControl.Signal(number=settings.signal, to_script=to_script, to_steps=to_steps)
    )


async def _unknown(call: Invocation, named: list[JobSelector]) -> list[Failure]:
    """A failure for each id that is not in the queue, whatever the filters."""
    index, jobs = Selectors(named), (await call.cluster.list_jobs(job_query(named))).jobs
    found = {selectors.describe(selector) for job in jobs for selector in index.naming(job)}
    return [
        Failure(job=selector, cause=Failure.UNKNOWN_JOB, message="Invalid job id specified: it is not in the queue")
        for selector in named
        if selectors.describe(selector) not in found
    ]


async def _search(call: Invocation, settings: Settings, named: list[JobSelector]) -> AsyncIterator[JobSelector]:
    """What the filters, and the user's answers, leave of the named jobs or of all."""
    index, lines = Selectors(named), listing.input_lines(call)
    for job in await _matching_jobs(call, settings, named):
        step_ids = [selector.step_id if selector.HasField("step_id") else None for selector in index.naming(job)]
        for step_id in dict.fromkeys(step_ids or [None]):
            target = selector_of(job, step_id)
            if not settings.interactive or await _confirmed(call, lines, job, target, settings):
                yield target


async def _matching_jobs(call: Invocation, settings: Settings, named: list[JobSelector]) -> list[Job]:
    cluster = await listing.describe_cluster(call, settings.clusters, brief=True)
    users = user_names(settings.users, from_afar=bool(call.caller.remote_home))
    # Other users' jobs that happen to match are no mistake of the caller's, and need no refusals.
    if settings.mine or not (users or named or cluster.caller_role >= OPERATOR):
        users = [cluster.caller.name]
    query = job_query(
        named, users=users, names=settings.names, partitions=settings.partitions, accounts=settings.accounts
    )
    jobs = JobFilter(
        states=settings.states,
        nodes=await _nodes(call, settings.nodes),
        qos=settings.qos,
        reservations=settings.reservations,
        wckeys=settings.wckeys,
    ).apply((await call.cluster.list_jobs(query)).jobs)
    signalling = not named and not _terminates(settings)
    jobs = [
        job for job in jobs if (job.will_requeue or not has_ended(job)) and not (signalling and job.state == PENDING)
    ]
    # Those that wait come first, so that none of them starts in the place of one that was cancelled.
    return sorted(jobs, key=lambda job: (job.state != PENDING, job.id))


async def _nodes(call: Invocation, text: str | None) -> list[str]:
    if text is None:
        return []
    if not (nodes := await listing.read_hosts(call, text)):
        raise StokerError("--nodelist names no node")
    return nodes


async def _confirmed(
    call: Invocation, lines: AsyncIterator[str], job: Job, target: JobSelector, settings: Settings
) -> bool:
    verb = "Cancel" if settings.signal is None else "Signal"
    kind = "step_id" if target.HasField("step_id") else "job_id"
    name, partition = defused(decode(job.request.name)), job.partition or ",".join(job.request.partitions)
    while True:
        await call.out(f"{verb} {kind}={selectors.describe(target)} name={name} partition={partition} [y/n]? ")
        if (answer := (await anext(lines, "n"))[:1].lower()) in ("y", "n"):
            return answer == "y"


async def _announce(call: Invocation, settings: Settings, targets: list[JobSelector]) -> None:
    verb = "Terminating" if _terminates(settings) else f"Signal {settings.signal} to"
    for target in targets:
        await call.note(f"{verb} {'step' if target.HasField('step_id') else 'job'} {selectors.describe(target)}")


async def _report(call: Invocation, settings: Settings, failures: list[Failure], *, tolerated: bool) -> int:
    """Print the failures and return the exit status. `tolerated` is whether a job that is gone counts as none."""
    status = 0
    for failure in failures:
        is_step = failure.job.HasField("step_id")
        harmless = failure.cause in _GONE and (settings.quiet or (tolerated and not is_step))
        if settings.verbose or not harmless:
            target = f"job {'step ' if is_step else ''}id {selectors.describe(failure.job)}"
            await call.error(f"Kill job error on {target}: {failure.message}")
        status |= not harmless
    return status
