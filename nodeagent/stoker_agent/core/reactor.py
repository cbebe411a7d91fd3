"""The core's one entrance, and the events that concern the whole node."""

from typing import assert_never

from stoker_agent.core import early_leave, events, jobs, pulls, steps, troubles, usage, watchdog
from stoker_agent.core.events import Effect, Event, Prepare
from stoker_agent.core.state import JobKey, LocalJob, LocalStep, Node, Phase, StepKey
from stoker_protos.node_pb2 import Order, Report


def apply(node: Node, event: Event, now: float) -> list[Effect]:
    match event:
        case Order():
            return _on_order(node, event, now)
        case events.Acknowledged(report):
            return _on_acknowledged(node, report)
        case events.StepChanged(key, status):
            if not (step := node.step(key)):
                return []
            return steps.on_status(node, step, status) + _advance(node, key.job) + early_leave.consider(node, key.job)
        case events.FoundEmpty():
            return early_leave.on_found_empty(node, event)
        case events.PullProgressed(key, pull):
            if step := node.step(key):
                step.pull = pull
            return []
        case events.SandboxOpened(key):
            return steps.on_sandbox_opened(node, event) + pulls.tell(node, key.job)
        case events.Connected():
            return pulls.on_connected(node) + watchdog.on_connected(node)
        case events.Prepared():
            return jobs.on_prepared(node, event)
        case events.PreparationFailed():
            return jobs.on_preparation_failed(node, event)
        case events.Cleaned():
            return jobs.on_cleaned(node, event)
        case events.Discarded(key):
            del node.jobs[key]
            return []
        case events.ShellRequested():
            return steps.on_shell_requested(node, event)
        case events.ReadersChanged(key, by):
            if step := node.step(key):
                step.readers += by
                step.unread_seconds = 0
            return []
        case events.Sampled():
            return usage.on_sampled(node, event) + watchdog.on_sampled(node, event)
        case events.Tick(seconds):
            losses = [effect for step in node.all_steps() for effect in steps.on_tick(node, step, seconds)]
            return losses + pulls.tell_all(node) + troubles.tell(node)
        case events.DisksChecked(full):
            node.full_disks = full
            return troubles.tell(node)
        case events.KeeperLost():
            return _on_keeper_lost(node, event, now)
        case events.Recovered():
            return _on_recovered(node, event) + troubles.tell(node)
        case _:
            assert_never(event)


def _on_order(node: Node, order: Order, now: float) -> list[Effect]:
    match order.WhichOneof("order"):
        case "start_job":
            return jobs.on_start(node, order.start_job)
        case "start_step":
            return steps.on_start(node, order.start_step)
        case "signal_step":
            return steps.on_signal(node, order.signal_step)
        case "stop_step":
            return steps.on_stop(node, order.stop_step, now)
        case "suspend_job":
            return jobs.on_suspend(node, order.suspend_job)
        case "dump_stacks":
            return [events.DumpStacks(JobKey.of(order.dump_stacks.attempt), order.dump_stacks.most_characters)]
        case "end_job":
            return jobs.on_end(node, order.end_job)
        case "revoke":
            node.revocations.add(order.revoke)
            return []
    # One that asks for nothing, or is from a newer controller.
    return []


def _on_acknowledged(node: Node, report: Report) -> list[Effect]:
    match report.WhichOneof("report"):
        case "step_ended":
            return steps.on_end_acknowledged(node, report.step_ended)
        case "job_gone":
            return jobs.on_gone_acknowledged(node, report.job_gone)
    return []


def _advance(node: Node, key: JobKey) -> list[Effect]:
    return jobs.advance(node, node.jobs[key]) if key in node.jobs else []


def _lose_job(node: Node, job: LocalJob) -> list[Effect]:
    return jobs.fail(job, f"the keeper of its processes on {node.name} was lost", node_fault=True, drain=False)


def _on_keeper_lost(node: Node, event: events.KeeperLost, now: float) -> list[Effect]:
    node.keeper = event.current
    effects: list[Effect] = []
    # The cause goes first, or the controller would take the steps' deaths for the jobs' own failures.
    for job in node.jobs.values():
        if job.record.keeper == event.keeper:
            effects += _lose_job(node, job)
    for step in node.all_steps():
        if step.keeper == event.keeper:
            effects += steps.on_keeper_lost(node, step, now) + _advance(node, step.key.job)
    return effects


def _on_recovered(node: Node, event: events.Recovered) -> list[Effect]:
    effects: list[Effect] = []
    for record in event.records:
        job = node.jobs[record.key] = LocalJob(record, Phase.RETAINED if record.gone else Phase.RUNNING)
        if record.keeper not in event.holdings:
            effects += _lose_job(node, job)
        elif not record.account and not record.gone:
            job.phase = Phase.PREPARING
            effects.append(Prepare(record))
        elif not record.end:
            effects.append(jobs.ready(job))
    for keeper, statuses in event.holdings.items():
        for status in statuses:
            if key := StepKey.parse(status.key):
                step = node.add_step(LocalStep(key, keeper))
                usage.restore(step, status.note)
                effects += steps.on_status(node, step, status)
                if key.job not in node.jobs:
                    effects += steps.stop(node, step, at_once=True)
    for job in node.jobs.values():
        if job.record.end and not job.record.gone:
            effects += jobs.stop_steps(node, job)
        effects += jobs.expire(node, job) + jobs.advance(node, job)
    return effects
