"""Switches, from topology.conf."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from stoker import hostlist
from stoker.config import values
from stoker.config.model import SwitchConfig
from stoker.config.slurm.entries import Entry, Omissions
from stoker.config.slurm.syntax import Setting, read_lines


def convert_switches(path: Path, omissions: Omissions) -> tuple[SwitchConfig, ...]:
    headings: dict[str, Setting] = {}
    nodes: dict[str, list[str]] = {}
    lower: dict[str, list[str]] = {}
    for settings in read_lines(path) if path.exists() else []:
        entry = Entry(settings, omissions)
        if heading := entry.take("SwitchName"):
            headings[name := heading.read(values.NAME.read)] = heading
            own, below = entry.take("Nodes"), entry.take("Switches")
            nodes[name] = list(own.read(hostlist.expand)) if own else []
            lower[name] = list(below.read(hostlist.expand)) if below else []
        entry.omit_the_rest()
    for name, below_names in lower.items():
        if unknown := [each for each in below_names if each not in headings]:
            raise headings[name].refusal(f"no SwitchName line declares {unknown[0]}")
    try:
        for name in TopologicalSorter(lower).static_order():
            nodes[name] = list(dict.fromkeys([*nodes[name], *(node for each in lower[name] for node in nodes[each])]))
    except CycleError as cycle:
        raise headings[cycle.args[1][0]].refusal("it hangs from itself") from None
    return tuple(SwitchConfig(name, tuple(members)) for name, members in nodes.items() if members)
