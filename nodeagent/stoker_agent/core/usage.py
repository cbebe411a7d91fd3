"""Adding up what steps use. The figures that only sampling can give are noted with the keeper."""

import json
from collections.abc import Iterable

from stoker_agent.core.events import Effect, GpuLoad, Sampled, TellKeeper
from stoker_agent.core.state import JobKey, LocalJob, LocalStep, Node
from stoker_agent.keeper.protocol import Note, Outcome
from stoker_protos.job_pb2 import Usage


def total(parts: Iterable[Usage]) -> Usage:
    whole = Usage()
    for part in parts:
        whole.user_seconds += part.user_seconds
        whole.system_seconds += part.system_seconds
        whole.gpu_busy_seconds += part.gpu_busy_seconds
        _raise_peaks(whole, part.peak_memory_bytes, part.peak_gpu_memory_bytes)
    return whole


def of_job(node: Node, job: LocalJob) -> Usage:
    return total([job.record.usage, *(step.usage for step in node.steps_of(job.record.key))])


def conclude(usage: Usage, outcome: Outcome) -> None:
    # A shepherd that was killed reports nothing, and then the last sample stands.
    usage.user_seconds = outcome.user_seconds or usage.user_seconds
    usage.system_seconds = outcome.system_seconds or usage.system_seconds
    _raise_peaks(usage, outcome.peak_memory_bytes, 0)


def note_of(step: LocalStep) -> str:
    return json.dumps({"gpus": step.gpu_uuids, "lender": step.lender, "usage": step.usage.SerializeToString().hex()})


def restore(step: LocalStep, note: str) -> None:
    if note:
        noted = json.loads(note)
        step.gpu_uuids, step.usage = noted["gpus"], Usage.FromString(bytes.fromhex(noted["usage"]))
        step.lender = noted["lender"] and JobKey(*noted["lender"])


def on_sampled(node: Node, sample: Sampled) -> list[Effect]:
    effects: list[Effect] = []
    for key in dict.fromkeys(step.job for step in sample.steps):
        unclaimed = dict(sample.gpus)
        memory = gpu_memory = 0
        # A GPU counts once: for the latest step that holds it, and only otherwise for the script.
        for step in sorted(node.steps_of(key), key=lambda step: step.key, reverse=True):
            if step.running and (load := sample.steps.get(step.key)):
                gpus: list[GpuLoad] = [unclaimed.pop(uuid) for uuid in step.gpu_uuids if uuid in unclaimed]
                own_gpu_memory = sum(gpu.memory_bytes for gpu in gpus)
                step.usage.user_seconds = max(0, load.user_seconds - step.spent_before[0])
                step.usage.system_seconds = max(0, load.system_seconds - step.spent_before[1])
                step.usage.gpu_busy_seconds += sum(gpu.busy_seconds for gpu in gpus)
                _raise_peaks(step.usage, load.memory_bytes, own_gpu_memory)
                memory, gpu_memory = memory + load.memory_bytes, gpu_memory + own_gpu_memory
                effects.append(TellKeeper(step.keeper, Note(str(step.key), note_of(step))))
        if job := node.jobs.get(key):
            _raise_peaks(job.record.usage, memory, gpu_memory)
    return effects


def _raise_peaks(usage: Usage, memory_bytes: int, gpu_memory_bytes: int) -> None:
    usage.peak_memory_bytes = max(usage.peak_memory_bytes, memory_bytes)
    usage.peak_gpu_memory_bytes = max(usage.peak_gpu_memory_bytes, gpu_memory_bytes)
