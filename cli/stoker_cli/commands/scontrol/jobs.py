"""scontrol's commands on jobs, other than show and update."""

from collections.abc import Sequence

from stoker import selectors
from stoker.errors import NotFound, StokerError
from stoker.jobs import has_ended, state_name
from stoker.selectors import selector_of
from stoker.spelling import quoted
from stoker.text import defused
from stoker_cli import reading
from stoker_cli.commands.scontrol.session import Session, expect, look_up, unsupported
from stoker_cli.invocation import STDOUT, OpenMode
from stoker_cli.selection import job_query
from stoker_protos.access_pb2 import OPERATOR
from stoker_protos.controller_pb2 import JobControl, JobSelector, JobWait
from stoker_protos.job_pb2 import RUNNING, SUSPENDED


async def hold(session: Session, words: list[str]) -> int:
    return await control(session, await _named(session, words, "hold"), JobControl(hold=JobControl.Hold()))


async def hold_as_user(session: Session, words: list[str]) -> int:
    return await control(session, await _named(session, words, "uhold"), JobControl(hold=JobControl.Hold(as_user=True)))


async def release(session: Session, words: list[str]) -> int:
    return await control(session, await _named(session, words, "release"), JobControl(release=JobControl.Release()))


async def suspend(session: Session, words: list[str]) -> int:
    return await control(session, await _named(session, words, "suspend"), JobControl(suspend=JobControl.Suspend()))


async def resume(session: Session, words: list[str]) -> int:
    return await control(session, await _named(session, words, "resume"), JobControl(resume=JobControl.Resume()))


async def requeue(session: Session, words: list[str], *, then_hold: bool = False) -> int:
    if any(word.lower().startswith("state=") for word in words):
        raise StokerError("State=SpecialExit is not supported; requeuehold alone holds the job")
    ids = [word for word in words if word.lower() != "incomplete"]
    targets = await _named(session, ids, "requeuehold" if then_hold else "requeue")
    if ids != words:
        jobs = (await session.call.cluster.list_jobs(job_query(targets))).jobs
        targets = [selector_of(job) for job in jobs if job.state in (RUNNING, SUSPENDED)]
    return await control(session, targets, JobControl(requeue=JobControl.Requeue(hold=then_hold)))


async def requeue_and_hold(session: Session, words: list[str]) -> int:
    return await requeue(session, words, then_hold=True)


async def wait(session: Session, words: list[str]) -> int:
    expect(words, 1, 1, "wait_job JOB")
    query = job_query([target := _one_job(words[0])])
    query.include_ended = True
    if not (jobs := (await session.call.cluster.list_jobs(query)).jobs):
        raise NotFound(f"Invalid job id specified: there is no job {selectors.describe(target)}")
    job = await session.call.cluster.await_job(jobs[0].id if target.tasks else target.job_id, JobWait.STARTED)
    if has_ended(job):
        raise StokerError(f"Job {job.id} no longer running: it is {state_name(job)}")
    return 0


async def write(session: Session, words: list[str]) -> int:
    expect(words, 1, 3, "write batch_script JOB [FILE|-]")
    writers = {
        "batch_script": _write_script,
        "config": unsupported("write config", "the configuration is the controller's stoker.toml"),
    }
    return await look_up(words[0], writers, "invalid write argument")(session, words[1:])


async def control(session: Session, targets: Sequence[JobSelector], action: JobControl) -> int:
    action.jobs.extend(targets)
    failures = (await session.call.cluster.control_jobs(action)).failures
    for failure in failures:
        await session.call.error(failure.message)
    return int(bool(failures))


async def called(session: Session, name: str, users: Sequence[str] = ()) -> list[JobSelector]:
    """The queued jobs of that name. Unless users are given, they are the caller's own, or for an admin anyone's."""
    cluster, _ = await session.survey(brief=True)
    query = job_query(names=[name], users=users or ([] if cluster.caller_role >= OPERATOR else [cluster.caller.name]))
    jobs = [job for job in (await session.call.cluster.list_jobs(query)).jobs if not has_ended(job)]
    if not jobs:
        raise NotFound(f"Invalid job id specified: no queued job is called {quoted(name)}")
    return [selector_of(job) for job in jobs]


async def _named(session: Session, words: list[str], command: str) -> list[JobSelector]:
    """From ids, which may follow "JobId=" or "job", and from "JobName=NAME"."""
    targets: list[JobSelector] = []
    for word in words:
        key, equals, value = word.partition("=")
        if equals and key.lower() in ("jobname", "name"):
            targets += await called(session, value)
        else:
            targets += selectors.parse(value if key.lower() in ("jobid", "job") else word)
    if not targets:
        expect([], 1, None, f"{command} JOB[,JOB...]|JobName=NAME")
    return targets


async def _write_script(session: Session, words: list[str]) -> int:
    expect(["batch_script", *words], 2, 3, "write batch_script JOB [FILE|-]")
    call, target = session.call, _one_job(words[0])
    script = (await call.cluster.get_script(target)).content
    path = words[1] if len(words) > 1 else f"slurm-{selectors.describe(target)}.sh"
    if path == "-":
        await call.write([(STDOUT, script)])
        return 0
    descriptor = await reading.open_file(call, path, OpenMode.TRUNCATE)
    await call.write([(descriptor, script)])
    await call.close(descriptor)
    await session.notice(f"batch script for job {selectors.describe(target)} written to {defused(path)}")
    return 0


def _one_job(word: str) -> JobSelector:
    if len(targets := selectors.parse(word)) != 1:
        raise StokerError(f"Invalid job id specified: {quoted(word)} is not one job")
    return targets[0]
