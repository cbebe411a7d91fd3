"""Which of a step's processors and GPUs each task gets: --cpu-bind and --gpu-bind.

Binding only divides what the step holds on a node, and never reaches beyond it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TypeVar

from stoker.errors import StokerError
from stoker.text import legible
from stoker_protos.job_pb2 import JobRequest, Share

# Of a list after its repeats are written out. No node has this many tasks.
MAX_ENTRIES = 65_536
# The highest processor, NUMA node or GPU that a list may name.
MAX_NUMBER = 8_191

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Processor:
    """A hardware thread, by the kernel's number, and the parts of the machine that hold it."""

    id: int
    socket: int = 0
    numa_node: int = 0


@dataclass(frozen=True)
class Binding:
    # Empty if none was given.
    kind: str = ""
    verbose: bool = False
    # For map_* and mask_*: a bit for each thing that a task gets, by local id. The list is reused from its start.
    masks: tuple[int, ...] = ()
    # For per_task and single.
    count: int = 1

    def picks(self, local_id: int, number: int) -> bool:
        return bool(self.masks[local_id % len(self.masks)] >> number & 1)


# Each kind, with the form of what follows its colon.
_CPU_KINDS = {
    **dict.fromkeys(("none", "threads", "cores", "sockets", "ldoms", "rank", "rank_ldom"), ""),
    **dict.fromkeys(("map_cpu", "mask_cpu", "map_ldom", "mask_ldom"), ":LIST"),
}
_GPU_KINDS = {"none": "", "closest": "", "per_task": ":N", "single": ":N", "map_gpu": ":LIST", "mask_gpu": ":LIST"}
_SYNONYMS = {
    "q": "quiet",
    "v": "verbose",
    "no": "none",
    "thread": "threads",
    "core": "cores",
    "socket": "sockets",
    "ldom": "ldoms",
}
# A comma ends a clause unless an entry of a list follows it.
_CLAUSE_END = re.compile(r",(?!(?:0x)?[0-9a-f]+(?:[*,]|$))")
_ENTRY = re.compile(r"((?:0x)?[0-9a-f]{1,2048})(?:\*([0-9]{1,9}))?")


def parse_cpu_bind(text: str) -> Binding:
    return _parse("--cpu-bind", text, _CPU_KINDS)


def parse_gpu_bind(text: str) -> Binding:
    return _parse("--gpu-bind", text, _GPU_KINDS)


def gpu_binding(text: str, request: JobRequest) -> Binding:
    """What --gpu-bind says or, if it names no kind, what the request's own counts imply."""
    binding = parse_gpu_bind(text)
    if not binding.kind and request.gpus_per_task.count:
        return Binding("per_task", binding.verbose, count=request.gpus_per_task.count)
    if not binding.kind and request.tasks_per_gpu:
        return Binding("single", binding.verbose, count=request.tasks_per_gpu)
    return binding


def gpu_indices(share: Share) -> list[int]:
    return sorted(gpu.index for gpu in share.gpus)


def task_gpus(binding: Binding, share: Share, local_id: int) -> list[int]:
    """The node's numbers for one task's GPUs; none if a list picks none. Lists count the step's GPUs from 0."""
    gpus = gpu_indices(share)
    if binding.masks:
        return [gpu for position, gpu in enumerate(gpus) if binding.picks(local_id, position)]
    if binding.kind == "per_task":
        return sorted(_dealt(gpus, local_id, binding.count))
    if binding.kind == "single":
        return _dealt(gpus, local_id // binding.count, 1)
    return gpus


def gpu_variables(name: str, gpus: Sequence[int], share: Share, *, confined: bool) -> dict[str, str]:
    """CUDA_VISIBLE_DEVICES for these GPUs of a job's share, and the node's own numbers for them as `name`.

    CUDA counts only the devices that a process can open, so from 0 if it is confined. With no GPUs
    the variable is empty, because CUDA shows them all when it is unset.
    """
    uuids, held = {gpu.index: gpu.uuid for gpu in share.gpus if gpu.goes_by_uuid}, gpu_indices(share)
    names = (uuids.get(gpu) or str(held.index(gpu) if confined else gpu) for gpu in gpus)
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(names)}
    if shards := sum(gpu.held_shards for gpu in share.gpus if gpu.index in gpus):
        variables["SLURM_SHARDS_ON_NODE"] = str(shards)
    if gpus:
        variables[name] = ",".join(map(str, gpus))
    return variables


def processors_of(share: Share, topology: Sequence[Processor]) -> list[Processor]:
    """The processors behind a share's CPUs. On a node that declares more CPUs than it has, they repeat."""
    return [topology[cpu % len(topology)] for cpu in share.cpus]


def task_processors(binding: Binding, held: Sequence[Processor], local_id: int, cpus_per_task: int) -> list[int]:
    """The ids of one task's processors among those that its step holds; none if a list picks none."""
    own = _dealt(held, local_id, cpus_per_task)
    match binding.kind:
        case "rank" | "threads" | "cores":
            chosen = own
        case "sockets":
            chosen = _neighbours(own, held, attrgetter("socket"))
        case "ldoms":
            chosen = _neighbours(own, held, attrgetter("numa_node"))
        case "rank_ldom":
            domain = _dealt(sorted({processor.numa_node for processor in held}), local_id, 1)
            chosen = [processor for processor in held if processor.numa_node in domain]
        case "map_cpu" | "mask_cpu":
            chosen = [processor for processor in held if binding.picks(local_id, processor.id)]
        case "map_ldom" | "mask_ldom":
            chosen = [processor for processor in held if binding.picks(local_id, processor.numa_node)]
        case _:
            chosen = list(held)
    return sorted({processor.id for processor in chosen})


def _dealt(items: Sequence[_Item], turn: int, count: int) -> list[_Item]:
    """The hand of one turn, when each takes the next `count` items and the pack starts again once it is used up."""
    return [items[(turn * count + offset) % len(items)] for offset in range(min(count, len(items)))]


def _neighbours(own: list[Processor], held: Sequence[Processor], part: Callable[[Processor], int]) -> list[Processor]:
    parts = set(map(part, own))
    return [processor for processor in held if part(processor) in parts]


def _parse(option: str, text: str, kinds: Mapping[str, str]) -> Binding:
    binding, verbose = Binding(), False
    try:
        for clause in filter(None, _CLAUSE_END.split(text.lower())):
            word, colon, argument = clause.partition(":")
            word = _SYNONYMS.get(word, word)
            if word in ("quiet", "verbose") and not colon:
                verbose = word == "verbose"
            elif word in kinds and bool(colon) == bool(kinds[word]):
                binding = _with_argument(word, kinds[word], argument)
            else:
                raise ValueError(f"use [verbose,]TYPE, where TYPE is one of {', '.join(map(''.join, kinds.items()))}")
    except ValueError as fault:
        raise StokerError(f"Invalid {option} argument: {legible(text[:80])}: {fault}") from None
    return replace(binding, verbose=verbose)


def _with_argument(kind: str, form: str, argument: str) -> Binding:
    if form == ":LIST":
        return Binding(kind, masks=_parse_list(argument, of_masks=kind.startswith("mask_")))
    if form == ":N":
        if not re.fullmatch("[1-9][0-9]{0,8}", argument):
            raise ValueError(f"{kind} takes a count above 0, as in {kind}:1")
        return Binding(kind, count=int(argument))
    return Binding(kind)


def _parse_list(text: str, *, of_masks: bool) -> tuple[int, ...]:
    masks: list[int] = []
    for item in text.split(","):
        entry = _ENTRY.fullmatch(item)
        hexadecimal = of_masks or item.startswith("0x")
        if not entry or not (hexadecimal or entry[1].isdigit()):
            raise ValueError(f"give a list such as {'0x3,0xc*2' if of_masks else '0,2*3,1'}, where *N repeats an entry")
        number, repeats = int(entry[1], 16 if hexadecimal else 10), int(entry[2] or 1)
        if not of_masks and number > MAX_NUMBER:
            raise ValueError(f"the highest number allowed is {MAX_NUMBER}")
        if not repeats or len(masks) + repeats > MAX_ENTRIES:
            raise ValueError(f"an entry is repeated at least once, and a list has at most {MAX_ENTRIES} entries")
        masks += [number if of_masks else 1 << number] * repeats
    return tuple(masks)
