"""Nodes, from slurm.conf's NodeName lines and from gres.conf."""

import re
from collections import Counter, defaultdict
from math import prod
from pathlib import Path

from stoker import hostlist
from stoker.config import keys, values
from stoker.config.model import GpuGroup, NodeConfig
from stoker.config.slurm.entries import Entry, Omissions, Translations, megabytes
from stoker.config.slurm.syntax import Setting, read_lines
from stoker.errors import StokerError
from stoker.units import parse_count

_NODE: Translations = {
    "CPUs|Procs": ("cpus", parse_count),
    "RealMemory": ("memory", megabytes),
    "Features|Feature": ("features", str),
    "Weight": ("weight", parse_count),
}
_ONLY_GPUS = "GPUs and their shards are the only generic resources"
# What `scontrol show node` adds to a Gres, and people paste: gpu:4(S:0-1).
_SOCKETS = re.compile(r"\([^()]*\)")
_SHARDS = re.compile(r"(?:^|,)shard:(?:[^:,]+:)?([0-9]{1,9})(?![^,(])")


class GpuTypes:
    """What gres.conf adds to slurm.conf: the types of the GPUs that it only counts."""

    def __init__(self, path: Path, omissions: Omissions) -> None:
        # The lines that name no node are under "".
        self._by_node: dict[str, Counter[str]] = defaultdict(Counter)
        for settings in read_lines(path) if path.exists() else []:
            self._add(Entry(settings, omissions), omissions)

    def of(self, node: str, declared: tuple[GpuGroup, ...]) -> tuple[GpuGroup, ...]:
        listed = self._by_node[""] + self._by_node[node]
        if any(group.type for group in declared) or listed.total() != sum(group.count for group in declared):
            return declared
        return tuple(GpuGroup(kind, count) for kind, count in listed.items())

    def _add(self, entry: Entry, omissions: Omissions) -> None:
        nodes, name = entry.take("NodeName"), entry.take("Name")
        if name and name.value.lower() != "gpu":
            omissions.add(name, "shards are spread evenly over a node's GPUs" if name.value == "shard" else _ONLY_GPUS)
            return
        if name:
            kind, count, files = entry.take("Type"), entry.take("Count"), entry.take("File")
            number = count.read(parse_count) if count else len(files.read(hostlist.expand)) if files else 1
            for node in nodes.read(hostlist.expand) if nodes else [""]:
                self._by_node[node][kind.read(values.NAME.read) if kind else ""] += number
        entry.omit_the_rest()


def convert_nodes(heading: Setting, entry: Entry, gpu_types: GpuTypes, omissions: Omissions) -> list[NodeConfig]:
    fields = entry.translate(_NODE, keys.NODE)
    if cpus := _cpus_by_topology(entry):
        fields.setdefault("cpus", cpus)
    if "memory_mb" in fields and (reserved := entry.take("MemSpecLimit")):
        fields["memory_mb"] = max(0, fields["memory_mb"] - reserved.read(parse_count))
    gpus = _gpus(gres, omissions) if (gres := entry.take("Gres")) else ()
    if gres and gpus:
        shards = sum(map(int, _SHARDS.findall(gres.value)))
        fields["shards_per_gpu"] = shards // max(1, sum(group.count for group in gpus))
    entry.omit_the_rest()
    return [NodeConfig(name, gpus=gpu_types.of(name, gpus), **fields) for name in heading.read(values.HOSTS.read)]


def _cpus_by_topology(entry: Entry) -> int | None:
    boards, per_board, sockets = entry.take("Boards"), entry.take("SocketsPerBoard"), entry.take("Sockets")
    factors = [sockets] if sockets else [boards, per_board]
    factors += [entry.take("CoresPerSocket"), entry.take("ThreadsPerCore")]
    counts = [factor.read(parse_count) for factor in factors if factor]
    return prod(counts) if counts else None


def _gpus(gres: Setting, omissions: Omissions) -> tuple[GpuGroup, ...]:
    groups = []
    for resource in filter(None, _SOCKETS.sub("", gres.value).split(",")):
        name, *parts = resource.split(":")
        if _SHARDS.match(resource):
            continue
        if name.lower() != "gpu" or "no_consume" in parts:
            omissions.add(gres, f"only its GPUs were kept; {_ONLY_GPUS}, and jobs always consume them")
        else:
            groups.append(":".join(parts if parts and parts[-1].isdigit() else [*parts, "1"]))
    try:
        return tuple(values.GPUS.read(groups))
    except StokerError as error:
        raise gres.refusal(str(error)) from None
