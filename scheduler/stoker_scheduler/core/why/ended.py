"""The verdict on an attempt that has ended.

It rests on what the controller, the kernel and the driver saw. The job's own output is quoted, and decides only between
a plain failure and one for want of GPU memory.
"""

from collections.abc import Sequence

from stoker.jobs import BATCH_STEP, LAUNCH_FAILURE, run_seconds
from stoker.units import format_bytes
from stoker.why import words
from stoker.why.words import sentence
from stoker_protos import job_pb2 as states
from stoker_protos.job_pb2 import Job, Step
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core.retries import allowance
from stoker_scheduler.core.why import failures

_BY_REASON = {
    "GpuFault": Explanation.GPU_FAULT,
    "Hung": Explanation.HUNG,
    LAUNCH_FAILURE: Explanation.LAUNCH_FAILURE,
    "VolumeUploadFailure": Explanation.UPLOAD_FAILURE,
    "ResultsNotStored": Explanation.UPLOAD_FAILURE,
    "DependencyNeverSatisfied": Explanation.BROKEN_DEPENDENCY,
}
_BY_STATE = {
    states.NODE_FAIL: Explanation.NODE_LOST,
    states.TIMEOUT: Explanation.TIME_LIMIT,
    states.CANCELLED: Explanation.CANCELLED,
    states.REQUEUED: Explanation.REQUEUED,
    states.PREEMPTED: Explanation.PREEMPTED,
    states.DEADLINE: Explanation.DEADLINE,
}
# Of a job that was merely interrupted, enough to see how far it had come.
_PROGRESS_LINES = 3
# A cgroup that the kernel kills in has come at least this close to its limit.
_AT_THE_LIMIT = 0.9


def judge(answer: Explanation, job: Job, steps: Sequence[Step]) -> Step | None:
    """Set the verdict, the headline and the evidence. Returns the step to blame, if there is one."""
    if verdict := _BY_REASON.get(job.reason) or _BY_STATE.get(job.state):
        answer.verdict = verdict
        blamed = _cut_short(answer, job, steps)
    else:
        blamed = _ended_by_itself(answer, job, steps)
    if job.HasField("application_xid"):
        xid = job.application_xid
        where = f"GPU {xid.gpu.index} of {xid.node}"
        answer.evidence.append(f"Its own code caused {xid.description} on {where}. The GPU is not at fault.")
    if job.will_requeue:
        retry = f": retry {job.retries_used} of {allowance(job)}" if job.retry_at > job.ended_at else ""
        answer.evidence.append(f"It was requeued{retry}{', at no charge' if job.uncharged else ''}.")
    return blamed


def _cut_short(answer: Explanation, job: Job, steps: Sequence[Step]) -> Step | None:
    answer.headline = job.explanation or f"It was {states.State.Name(job.state).lower()}."
    match answer.verdict:
        case Explanation.LAUNCH_FAILURE:
            answer.headline = "It could not start."
            answer.evidence.append(sentence(job.explanation))
            return None
        case Explanation.NODE_LOST:
            answer.headline = f"It lost a node after {words.length(run_seconds(job, job.ended_at))}."
            answer.evidence.append(sentence(job.explanation))
            return None
        case Explanation.GPU_FAULT:
            answer.gpu_fault.CopyFrom(fault := job.gpu_fault)
            answer.headline = f"GPU {fault.gpu.index} of {fault.node} failed: {fault.description}."
            return None
        case Explanation.PREEMPTED:
            answer.preempted_by.CopyFrom(job.preempted_by)
            saved = ", and was signalled in time to save its state" if job.request.HasField("checkpoint") else ""
            answer.evidence.append(f"It had run for {words.length(run_seconds(job, job.ended_at))}{saved}.")
        case Explanation.UPLOAD_FAILURE:
            answer.headline = "It ran to its end, but what it wrote was not stored."
            answer.evidence.append(sentence(job.explanation))
            return None
    # What is most worth knowing of a job that ran out of time, or was given up on, is that it was dead long before.
    for step in failures.failed_steps(job, steps):
        if failures.has_culprit(step) and any(exit.stopped for exit in step.evidence.exits):
            failures.show(answer, step)
            waited, what = words.length(job.ended_at - answer.failure.at), failures.what_happened(job, step)
            answer.evidence.append(f"{waited} before that, {what}, and the others sat waiting.")
            return step
    last = max((step for step in steps if step.evidence.culprit.lines), key=lambda step: step.id, default=None)
    if last and answer.verdict in (Explanation.TIME_LIMIT, Explanation.HUNG):
        failures.show(answer, last)
        del answer.failure.lines[:-_PROGRESS_LINES]
    return None


def _ended_by_itself(answer: Explanation, job: Job, steps: Sequence[Step]) -> Step | None:
    step = failures.to_blame(job, steps)
    if job.state == states.COMPLETED:
        answer.verdict = Explanation.COMPLETED
        but = f", although {failures.what_happened(job, step)}" if step else ""
        answer.headline = f"It completed in {words.length(run_seconds(job, job.ended_at))}{but}."
    elif step and job.reason != "InactiveLimit":
        answer.verdict, answer.headline = _verdict_on(job, step), sentence(failures.what_happened(job, step))
    else:
        is_memory = job.state == states.OUT_OF_MEMORY
        answer.verdict = Explanation.OUT_OF_MEMORY if is_memory else Explanation.FAILED
        answer.headline = job.explanation
    if step:
        failures.show(answer, step)
        _add_evidence(answer, job, step)
    if others := [each for each in failures.failed_steps(job, steps) if each is not step]:
        several = f"{words.numbered('step', [each.id for each in others])} failed; first, " if others[1:] else ""
        answer.evidence.append(f"Besides, {several}{failures.what_happened(job, others[0])}.")
    return step


def _verdict_on(job: Job, step: Step) -> Explanation.Verdict.ValueType:
    if step.launch_error:
        return Explanation.LAUNCH_FAILURE
    if step.state == states.OUT_OF_MEMORY:
        return Explanation.OUT_OF_MEMORY
    if failures.ran_out_of_gpu_memory(job, step):
        return Explanation.OUT_OF_GPU_MEMORY
    is_late = step.state == states.TIMEOUT and not failures.has_culprit(step)
    return Explanation.TIME_LIMIT if is_late else Explanation.FAILED


def _add_evidence(answer: Explanation, job: Job, step: Step) -> None:
    culprit = step.evidence.culprit
    if step.launch_error:
        answer.evidence.append(sentence(step.launch_error))
    elif step.state == states.OUT_OF_MEMORY:
        answer.memory_limit = step.evidence.memory_limit_bytes
        answer.peak_memory = step.evidence.peak_memory_bytes or step.usage.peak_memory_bytes
        answer.evidence.append(_memory_figures(answer, step))
    elif failures.ran_out_of_gpu_memory(job, step):
        answer.evidence.append(sentence(f"that is by its own account; it {words.ending(answer.failure.exit)}"))
    elif any(ranks.exit.code or ranks.exit.signal for ranks in answer.other_ranks) and not culprit.lost_peer:
        answer.headline = answer.headline.removesuffix(".") + ", the first to fail."
    if culprit.lost_peer and step.id != BATCH_STEP:
        answer.evidence.append("By its own account it had lost another rank, which may have left too early.")
    if step.evidence.has_more_exits:
        answer.evidence.append(f"Only the first {len(step.evidence.exits)} exits were recorded.")


def was_at_its_limit(step: Step) -> bool:
    limit, peak = step.evidence.memory_limit_bytes, step.evidence.peak_memory_bytes
    return bool(limit) and (not peak or peak >= _AT_THE_LIMIT * limit)


def _memory_figures(answer: Explanation, step: Step) -> str:
    peak, limit = format_bytes(int(answer.peak_memory)), format_bytes(int(answer.memory_limit))
    node = step.evidence.culprit.node
    if was_at_its_limit(step):
        return f"The limit on {node} was {limit}, and the kernel killed a process at a peak of {peak}."
    within = f"within its limit of {limit}" if answer.memory_limit else "with no limit enforced"
    return f"The whole of {node} ran short, and the kernel killed a process. The job's peak was {peak}, {within}."
