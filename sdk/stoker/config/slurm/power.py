"""Slurm's power saving. Here that is a pool, which is made by a command and not in stoker.toml."""

import shlex
from collections.abc import Collection, Iterator, Sequence

from stoker import hostlist
from stoker.config.model import PartitionConfig
from stoker.config.slurm.entries import Entry, Omissions
from stoker.config.slurm.syntax import Setting
from stoker.units import parse_count

_PROGRAMS = ("ResumeProgram", "SuspendProgram")
_TIMES = {"SuspendTime": "--idle", "ResumeTimeout": "--start-timeout"}
_NEVER = ("-1", "none", "infinite", "unlimited")


def advise(
    settings: list[Setting],
    nodes: Collection[str],
    in_cloud: Collection[str],
    partitions: Sequence[PartitionConfig],
    omissions: Omissions,
) -> list[str]:
    """The commands that make its pools. Call it before the other settings are converted, for its reasons to count."""
    entry = Entry(settings, omissions)
    programs = {key: setting for key in _PROGRAMS if (setting := entry.take(key))}
    if len(programs) < len(_PROGRAMS):
        for setting in programs.values():
            omissions.add(setting, "it does nothing without both ResumeProgram and SuspendProgram")
        return []
    used = list(programs.values())
    words = [word for key, setting in programs.items() for word in ("--option", f"{key}={setting.value}")]
    for key, option in _TIMES.items():
        if (setting := entry.take(key)) and setting.value.lower() not in _NEVER:
            used.append(setting)
            words += [option, f"{setting.read(parse_count)}s"]
    exempt: set[str] = set()
    # NODES:COUNT keeps some of them up, and a pool's --min is the nearest to that.
    if (setting := entry.take("SuspendExcNodes")) and ":" not in setting.value:
        used.append(setting)
        exempt.update(setting.read(hostlist.expand))
    if setting := entry.take("SuspendExcParts"):
        used.append(setting)
        spared = (partition for partition in partitions if partition.name in setting.value.split(","))
        exempt.update(node for partition in spared for node in _members(partition, nodes))
    for setting in used:
        omissions.add(setting, "this is for a pool; see the end of this file")
    saving = [node for node in in_cloud or nodes if node not in exempt]
    return [
        shlex.join(["stoker", "pool", "create", name, "--provider", "command", *_size(members), *words])
        + " --option join=ssh"
        for name, members in _pools(saving, nodes, partitions)
    ]


def _pools(
    saving: list[str], nodes: Collection[str], partitions: Sequence[PartitionConfig]
) -> Iterator[tuple[str, list[str]]]:
    """A node is in one pool only. One that takes a whole partition takes its name too, so that scripts still work."""
    left = set(saving)
    for partition in sorted(partitions, key=lambda partition: len(_members(partition, nodes))):
        members = _members(partition, nodes)
        if taken := [node for node in members if node in left]:
            left.difference_update(taken)
            yield (partition.name if len(taken) == len(members) else f"{partition.name}-cloud"), taken


def _members(partition: PartitionConfig, nodes: Collection[str]) -> Collection[str]:
    return nodes if partition.nodes is None else partition.nodes


def _size(nodes: list[str]) -> list[str]:
    return ["--nodes", hostlist.fold(nodes), "--min", "0", "--max", str(len(nodes))]
