"""A step's life on one node.

It is forgotten only when the controller has its end on disk and srun has its output. Until then
the keeper's copy makes a repeated order harmless, and lets the next agent report the end again.
"""

from dataclasses import replace
from signal import SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP

from stoker.exits import worst
from stoker.jobs import BATCH_STEP
from stoker.text import legible
from stoker_agent.core import containers, early_leave, evidence, usage
from stoker_agent.core.containers import Venue
from stoker_agent.core.events import (
    Effect,
    LaunchShell,
    LaunchStep,
    OpenSandbox,
    ReleaseStep,
    SandboxOpened,
    Save,
    Send,
    ShellRequested,
    TellKeeper,
)
from stoker_agent.core.state import JobKey, LocalJob, LocalStep, Node, Phase, StepKey
from stoker_agent.keeper.protocol import Abort, Forget, Outcome, Signal, Status, Stop
from stoker_protos.job_pb2 import Exit, FailedRank, Share, Step
from stoker_protos.node_pb2 import Order, Report

# A step that nobody has read for this long is killed, and its output dropped.
READER_PATIENCE_SECONDS = 600
# These end a step that has yet to start.
_FATAL = frozenset({SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGTERM})
# As from a terminal, these reach all that a task has started. Others would kill helpers that do not expect them.
_FOR_EVERYONE = _FATAL | {SIGSTOP, SIGTSTP, SIGCONT}


def signal_for(key: StepKey, number: int) -> Signal:
    return Signal(str(key), number, everyone=key.step_id != BATCH_STEP and number in _FOR_EVERYONE)


def share_of(step: Step, node: str) -> Share:
    return next((share for share in step.layout if share.node == node), Share())


def ranks_of(step: Step, node: str) -> list[int]:
    return [0] if step.id == BATCH_STEP else list(share_of(step, node).ranks)


def on_start(node: Node, order: Order.StartStep) -> list[Effect]:
    key = StepKey(JobKey.of(order.step.attempt), order.step.id)
    if node.step(key):
        return []
    step = node.add_step(LocalStep(key, node.keeper_for(key.job), order, streamed=key.step_id != BATCH_STEP))
    if not (job := node.jobs.get(key.job)):
        return _abort(node, step, cause=f"job {key.job.job_id} is not running on {node.name}")
    if job.failed or job.record.end or job.phase > Phase.RUNNING:
        return _abort(node, step, signal=SIGKILL)
    return launch(node, job, step) if job.phase is Phase.RUNNING else []


def launch(node: Node, job: LocalJob, step: LocalStep) -> list[Effect]:
    """Start a step, if it is waiting."""
    if not (order := step.order):
        return []
    if containers.needs_sandbox(job.record.job, order.step):
        return [OpenSandbox(job.record, step.key, order)]
    return _launch_through(node, job, step, order, Venue())


def on_sandbox_opened(node: Node, event: SandboxOpened) -> list[Effect]:
    step, job = node.step(event.step), node.jobs.get(event.step.job)
    if not (job and step and step.order):
        return []
    if job.failed:
        return _abort(node, step, signal=SIGKILL)
    # A script has no srun to tell why, so it starts far enough to write that to its log.
    if event.venue.refusal and step.streamed:
        return _abort(node, step, cause=event.venue.refusal)
    return _launch_through(node, job, step, step.order, event.venue)


def _launch_through(node: Node, job: LocalJob, step: LocalStep, order: Order.StartStep, venue: Venue) -> list[Effect]:
    share = job.record.share(node.name) if step.key.step_id == BATCH_STEP else share_of(order.step, node.name)
    step.order, step.gpu_uuids = None, [gpu.uuid for gpu in share.gpus if gpu.uuid]
    return [LaunchStep(job.record, step, order, venue), *(suspend(step, True) if job.suspended else [])]


def on_shell_requested(node: Node, event: ShellRequested) -> list[Effect]:
    step = node.add_step(LocalStep(event.step, node.keeper_for(event.step.job), streamed=True, lender=event.lender))
    lender = node.jobs[event.lender].record if event.lender else None
    return [LaunchShell(node.jobs[event.step.job].record, step, event.request, event.venue, lender)]


def on_signal(node: Node, order: Order.SignalStep) -> list[Effect]:
    step = node.step(key := StepKey(JobKey.of(order.attempt), order.step_id))
    if step and step.order and order.signal in _FATAL:
        return _abort(node, step, signal=order.signal)
    message = replace(signal_for(key, order.signal), checkpoint=order.checkpoint)
    return [TellKeeper(step.keeper, message)] if step and step.running else []


def on_stop(node: Node, order: Order.StopStep, now: float) -> list[Effect]:
    if step := node.step(StepKey(JobKey.of(order.attempt), order.step_id)):
        return stop(node, step, order.at_once, order.notice)
    # Its StartStep was lost with a connection, and the controller still waits to hear of it.
    exit = Exit(signal=SIGKILL if order.at_once else SIGTERM)
    ended = Report.StepEnded(attempt=order.attempt, step_id=order.step_id, exit=exit, ended_at=now)
    return [Send(Report(step_ended=ended))]


def stop(node: Node, step: LocalStep, at_once: bool, notice: str = "") -> list[Effect]:
    if step.order:
        return _abort(node, step, signal=SIGKILL if at_once else SIGTERM)
    return [] if step.ended else [TellKeeper(step.keeper, Stop(str(step.key), at_once, notice))]


def suspend(step: LocalStep, suspended: bool) -> list[Effect]:
    if not step.running or step.key.is_shell:
        return []
    return [TellKeeper(step.keeper, Signal(str(step.key), SIGSTOP if suspended else SIGCONT, everyone=True))]


def _abort(node: Node, step: LocalStep, cause: str = "", signal: int = 0) -> list[Effect]:
    """Even a step that never runs goes to the keeper, so that it never will, and so that srun hears why."""
    assert step.order
    ranks = ranks_of(step.order.step, node.name)
    step.order, step.keeper = None, node.keeper_for(step.key.job)
    return [TellKeeper(step.keeper, Abort(str(step.key), ranks, step.streamed, cause, signal))]


def on_status(node: Node, step: LocalStep, status: Status) -> list[Effect]:
    step.kept, step.shepherd, step.streamed = True, status.shepherd, status.streamed
    step.spent_before = status.spent_before
    step.drained |= status.drained
    step.lingers = bool(status.outcome and status.outcome.lingers)
    ending = _end(node, step, status.outcome) if status.outcome else []
    return _tell_of_failure(node, step, status) + ending + _forget_if_done(node, step)


def _tell_of_failure(node: Node, step: LocalStep, status: Status) -> list[Effect]:
    """For the watchdog, and so only where other tasks may be left to wait."""
    job = node.jobs.get(step.key.job)
    if not job or not status.first_failure or step.failure_told or step.key.step_id <= BATCH_STEP:
        return []
    if status.outcome and len(job.record.job.allocation) == 1:
        return []
    step.failure_told = True
    rank, code, signal = status.first_failure
    failed = FailedRank(rank=rank, exit=Exit(code=code, signal=signal))
    report = Report.RankFailed(attempt=step.key.job.message(), step_id=step.key.step_id, failed=failed)
    return [Send(Report(rank_failed=report))]


def on_keeper_lost(node: Node, step: LocalStep, now: float) -> list[Effect]:
    if step.order:
        return []
    step.kept, step.drained, step.lingers = False, True, False
    return _end(node, step, Outcome([[0, SIGKILL]], now)) + _forget_if_done(node, step)


def _end(node: Node, step: LocalStep, outcome: Outcome) -> list[Effect]:
    if step.ended:
        return []
    step.ended, step.failed = True, any(map(any, outcome.exits))
    usage.conclude(step.usage, outcome)
    if step.key.is_shell:
        step.acknowledged = True
        return [ReleaseStep(step.key, step.lender)]
    job = node.jobs.get(step.key.job)
    if job and job.record.failed_step is None and step.failed:
        job.record.failed_step = step.key.step_id
    ended = Report.StepEnded(
        attempt=step.key.job.message(),
        step_id=step.key.step_id,
        exit=worst(*(Exit(code=code, signal=signal) for code, signal in outcome.exits)),
        usage=step.usage,
        ended_at=outcome.ended_at,
        launch_error=legible(outcome.launch_error),
        out_of_memory=outcome.out_of_memory,
        evidence=evidence.of_step(outcome, node.name),
    )
    can_wait = step.key.step_id == BATCH_STEP and job is not None and early_leave.is_in_no_hurry(node, job)
    return [Send(Report(step_ended=ended), can_wait), ReleaseStep(step.key)]


def on_end_acknowledged(node: Node, ended: Report.StepEnded) -> list[Effect]:
    step = node.step(StepKey(JobKey.of(ended.attempt), ended.step_id))
    if not step or not step.ended:
        return []
    step.acknowledged = True
    return _forget_if_done(node, step)


def on_tick(node: Node, step: LocalStep, seconds: float) -> list[Effect]:
    if step.readers or not (step.streamed and step.kept) or step.drained:
        step.unread_seconds = 0
        return []
    step.unread_seconds += seconds
    if step.unread_seconds < READER_PATIENCE_SECONDS:
        return []
    step.drained = True
    return stop(node, step, at_once=False, notice="DUE TO THE LOSS OF SRUN") + _forget_if_done(node, step)


def _forget_if_done(node: Node, step: LocalStep) -> list[Effect]:
    if step.lingers or not (step.acknowledged and step.drained):
        return []
    node.remove_step(step.key)
    effects: list[Effect] = [TellKeeper(step.keeper, Forget(str(step.key)))] if step.kept else []
    if (job := node.jobs.get(step.key.job)) and job.phase <= Phase.LEAVING:
        job.record.usage = usage.total([job.record.usage, step.usage])
        effects.append(Save(job.record))
    return effects
