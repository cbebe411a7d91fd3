"""Whether jobs show signs of life on this node. Whatever cannot be measured counts as one."""

from stoker_agent.core.events import Effect, Sampled, Send
from stoker_agent.core.state import LocalJob, LocalStep, Node, Phase, Stillness
from stoker_protos.node_pb2 import Report

# Of one CPU. The heartbeats of a program that only waits stay well below it.
_WORKING_LOAD = 0.05


def on_sampled(node: Node, sample: Sampled) -> list[Effect]:
    return [effect for job in _watched(node) if _observe(node, job, sample) for effect in _tell(node, job)]


def on_connected(node: Node) -> list[Effect]:
    """The controller may have forgotten."""
    return [effect for job in _watched(node) for effect in _tell(node, job)]


def _watched(node: Node) -> list[LocalJob]:
    return [job for job in node.jobs.values() if job.phase is Phase.RUNNING and not job.failed]


def _observe(node: Node, job: LocalJob, sample: Sampled) -> bool:
    """Returns whether there is news. A first sample has nothing to be compared with, and says nothing."""
    settings, has_news = node.settings, False
    steps = [step for step in node.steps_of(job.record.key) if not step.ended]
    earlier_steps, job.sampled_steps = job.sampled_steps, [step.key for step in steps]
    lives = job.suspended or earlier_steps != job.sampled_steps
    for step in steps:
        stirs = job.suspended or _stirs(step, sample)
        lives |= stirs or any(uuid not in sample.gpus or sample.gpus[uuid].loaded for uuid in step.gpu_uuids)
        if step.last_load and step.streamed and not step.key.is_shell:
            has_news |= _advance(step.waiting, stirs or _works(step, sample), sample, settings.waiting_seconds)
        step.last_load, step.relayed_output = sample.steps.get(step.key), False
    if earlier_steps is not None and any(gpu.uuid for share in job.record.job.allocation for gpu in share.gpus):
        has_news |= _advance(job.idle, lives, sample, settings.idle_seconds)
    return has_news


def _stirs(step: LocalStep, sample: Sampled) -> bool:
    """It has written something, or it may have; or it is still starting, or is someone's shell."""
    load = sample.steps.get(step.key)
    if not load or load.output_marks is None or step.key.is_shell or step.relayed_output:
        return True
    # Output for srun is seen only as it passes through the agent.
    if step.streamed and not step.readers:
        return True
    return not step.last_load or not load.output_marks <= (step.last_load.output_marks or frozenset())


def _works(step: LocalStep, sample: Sampled) -> bool:
    """A rank that waits in NCCL keeps its GPU and a CPU at full load, but leaves the GPU's memory alone."""
    if step.gpu_uuids:
        gpus = [sample.gpus.get(uuid) for uuid in step.gpu_uuids]
        return any(not gpu or (gpu.loaded and gpu.uses_memory) for gpu in gpus)
    now = sample.steps[step.key]
    last = step.last_load or now
    used = now.user_seconds + now.system_seconds - last.user_seconds - last.system_seconds
    return used > _WORKING_LOAD * sample.seconds


def _advance(stillness: Stillness, lives: bool, sample: Sampled, limit_seconds: int) -> bool:
    before = stillness.is_long
    stillness.seconds = 0 if lives else stillness.seconds + sample.seconds
    if 0 < limit_seconds <= stillness.seconds:
        stillness.is_long = True
    elif lives or before:
        stillness.is_long = False
    return stillness.is_long != before


def _tell(node: Node, job: LocalJob) -> list[Effect]:
    key = job.record.key
    waiting = {step.key.step_id: long for step in node.steps_of(key) if (long := step.waiting.is_long) is not None}
    if job.idle.is_long is None and not waiting:
        return []
    return [Send(Report(stillness=Report.Stillness(attempt=key.message(), idle=job.idle.is_long, waiting=waiting)))]
