"""Which of a job's processes failed first, and which died in its wake."""

from collections.abc import Iterable, Sequence
from math import inf

from stoker.evidence import is_exception
from stoker.exits import shell_status
from stoker.indices import IndexSet
from stoker.jobs import BATCH_STEP, step_name
from stoker.why import words
from stoker_protos.job_pb2 import COMPLETED, OUT_OF_MEMORY, TIMEOUT, Job, RankExit, Step
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import orders

_MOST_GROUPS = 8


def failed_steps(job: Job, steps: Iterable[Step]) -> list[Step]:
    """Those of srun that went wrong before anything ended the job, the earliest failure first."""
    cut_at = job.eviction.since or (job.ended_at if job.state in orders.NOTICES or job.HasField("hang") else 0) or inf
    failed = (step for step in steps if step.id != BATCH_STEP and _has_failed(job, step) and _failed_at(step) < cut_at)
    return sorted(failed, key=lambda step: (_failed_at(step), step.id))


def to_blame(job: Job, steps: Sequence[Step]) -> Step | None:
    """For a job that has ended by itself: the step whose failure it ended of, which may be its script."""
    script = next((step for step in steps if step.id == BATCH_STEP), None)
    failed = failed_steps(job, steps)
    # A script that went on to run a step with success had got over the failures before that.
    recovered_at = max((step.started_at for step in steps if step.id >= 0 and step.state == COMPLETED), default=0)
    standing = [step for step in failed if not 0 < step.ended_at <= recovered_at] or failed[-1:]
    if job.state == COMPLETED:
        return next(iter(standing), None)
    if not script or not standing:
        return script or next((step for step in standing if shell_status(step.exit) == shell_status(job.exit)), None)
    own, first = script.evidence.culprit, standing[0].evidence.culprit
    if script.state == OUT_OF_MEMORY or (not own.follows_srun and any(map(is_exception, own.lines))):
        return script
    passed_on = any(shell_status(step.exit) == shell_status(script.exit) for step in standing)
    return standing[0] if passed_on or first.out_of_memory or first.out_of_gpu_memory else script


def has_culprit(step: Step) -> bool:
    """Whether some task of it failed by itself."""
    return any(shell_status(each.exit) and not each.stopped for each in step.evidence.exits)


def subject(job: Job, step: Step) -> str:
    """ "the script", "rank 3 of step 0 on n2"."""
    culprit = step.evidence.culprit
    if culprit.workers:
        return f"rank {culprit.workers[0].rank} of torchrun on {culprit.node}"
    if step.id == BATCH_STEP:
        return "the script"
    where = f" on {culprit.node}" if culprit.node else ""
    if sum(len(share.ranks) for share in step.layout) == 1 or not culprit.HasField("task"):
        return f"step {step.id}{where}"
    return f"rank {culprit.task.rank}{'' if job.next_step_id == 1 else f' of step {step.id}'}{where}"


def what_happened(job: Job, step: Step) -> str:
    """ "rank 3 on n2 exited with status 1"."""
    culprit = step.evidence.culprit
    if step.launch_error:
        return f"step {step_name(step.id)} could not start"
    if step.state == OUT_OF_MEMORY:
        return f"{subject(job, step)} ran out of memory"
    if ran_out_of_gpu_memory(job, step):
        return f"{subject(job, step)} ran out of GPU memory"
    if not has_culprit(step) and step.state == TIMEOUT:
        return f"step {step.id} reached its own time limit of {words.length(60 * step.request.time_limit_minutes)}"
    if not has_culprit(step) and step.HasField("cancelled_by"):
        return f"step {step_name(step.id)} was cancelled by {step.cancelled_by.name}"
    first = culprit.workers[0] if culprit.workers else culprit.task
    if has_culprit(step) and first.stopped and culprit.raised:
        return f"{subject(job, step)} raised an error and did not exit"
    return f"{subject(job, step)} {words.ending(first.exit if has_culprit(step) else step.exit)}"


def ran_out_of_gpu_memory(job: Job, step: Step) -> bool:
    """Its word is taken only if it did fail by itself, and had a GPU there."""
    culprit = step.evidence.culprit
    had_gpus = any(share.gpus for share in job.allocation if share.node == culprit.node)
    return culprit.out_of_gpu_memory and has_culprit(step) and had_gpus


def show(answer: Explanation, step: Step) -> None:
    """Set the failure, and the other ranks apart from it."""
    evidence, culprit = step.evidence, step.evidence.culprit
    if not culprit.HasField("task") or step.launch_error:
        return
    first = culprit.workers[0] if culprit.workers else culprit.task
    failure = answer.failure
    failure.step, failure.node, failure.at = step_name(step.id), culprit.node, _failed_at(step)
    failure.exit.CopyFrom(first.exit)
    failure.lines[:], failure.lines_are_shared = culprit.lines, culprit.lines_are_shared
    if culprit.workers or step.id != BATCH_STEP:
        failure.rank = first.rank
    if not has_culprit(step):
        return
    others = list(culprit.workers[1:] if culprit.workers else (e for e in evidence.exits if e.rank != first.rank))
    if not (culprit.workers or evidence.has_more_exits or step.running_nodes):
        # A node on which no task failed tells of none.
        heard = {exit.rank for exit in evidence.exits}
        others += [RankExit(rank=rank) for share in step.layout for rank in share.ranks if rank not in heard]
    answer.other_ranks.extend(_grouped(others, _failed_at(step))[:_MOST_GROUPS])


def _grouped(exits: Iterable[RankExit], since: float) -> list[Explanation.Ranks]:
    alike: dict[tuple[int, int, bool], list[RankExit]] = {}
    for each in exits:
        alike.setdefault((each.exit.code, each.exit.signal, each.stopped), []).append(each)
    return [
        Explanation.Ranks(
            ranks=str(IndexSet.of(each.rank for each in group)),
            exit=group[0].exit,
            stopped=group[0].stopped,
            seconds_later=group[0].at - since if all(each.at for each in group) else None,
        )
        for group in alike.values()
    ]


def _has_failed(job: Job, step: Step) -> bool:
    # Scripts often cancel a step that has served its purpose, such as a monitor.
    is_missed = step.HasField("cancelled_by") and 0 < shell_status(job.exit) == shell_status(step.exit)
    return has_culprit(step) or bool(step.launch_error) or step.state in (OUT_OF_MEMORY, TIMEOUT) or is_missed


def _failed_at(step: Step) -> float:
    task = step.evidence.culprit.task
    if task.stopped and has_culprit(step):
        return next(each.at for each in step.evidence.exits if shell_status(each.exit) and not each.stopped)
    return task.at or step.ended_at or step.started_at
