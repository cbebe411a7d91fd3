"""`stoker doctor`."""

import asyncio
import json
import os
import subprocess
from collections import Counter
from dataclasses import asdict, dataclass
from enum import StrEnum

import typer
from rich.text import Text

from stoker import hostlist
from stoker.client import Cluster, find_layout
from stoker.errors import StokerError, Unavailable
from stoker.layout import Layout
from stoker.text import counted
from stoker_cli.admin.administering import admitter_without_agent
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.processes import advice_on_outage, agent_command
from stoker_cli.links import has_native_launcher
from stoker_protos.controller_pb2 import ClusterView

_PROBE_SECONDS = 60
_PATIENCE_SECONDS = 1
_LIMITS = {"cpus": "CPUs", "memory": "memory", "processes": "processes", "gpus": "GPUs"}


class Verdict(StrEnum):
    OK = "ok"
    # Stoker works, with less than it can give.
    LIMITED = "limited"
    FAULT = "fault"


_COLOURS = {Verdict.OK: "green", Verdict.LIMITED: "yellow", Verdict.FAULT: "red"}


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: Verdict
    detail: str


@dataclass(frozen=True)
class Probe:
    """What `python -m stoker_agent probe` prints."""

    cgroups: str
    cgroup_abilities: list[str]
    driver_version: str
    gpu_models: list[str]
    gpu_fault: str


def doctor(as_json: AsJson = False) -> None:
    """Check the launcher, cgroups, the GPU driver and the controller. Exits with 1 if one is at fault."""
    findings = [_launcher(), *_machine(), _controller(find_layout(os.environ))]
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        rows = [(each.subject, Text(each.verdict, _COLOURS[each.verdict]), each.detail) for each in findings]
        print_table(("CHECK", "VERDICT", "DETAIL"), rows)
    raise typer.Exit(1 if any(finding.verdict is Verdict.FAULT for finding in findings) else 0)


def _launcher() -> Finding:
    if has_native_launcher():
        return Finding("launcher", Verdict.OK, "native")
    detail = "there was no C compiler, so each command starts Python, which is slow; install one, then Stoker again"
    return Finding("launcher", Verdict.LIMITED, detail)


def _machine() -> list[Finding]:
    try:
        probed = subprocess.run(agent_command("probe"), capture_output=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return [Finding("gpus", Verdict.FAULT, f"the driver did not answer within {_PROBE_SECONDS} s")]
    if probed.returncode:
        cause = probed.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {probed.returncode}"
        return [Finding("agent", Verdict.FAULT, f"an agent could not run here: {cause}")]
    probe = Probe(**json.loads(probed.stdout))
    return [_cgroups(probe), _gpus(probe)]


def _cgroups(probe: Probe) -> Finding:
    """For an agent that this user starts from here. One under systemd has the cgroup that its unit delegates."""
    held = ", ".join(noun for limit, noun in _LIMITS.items() if limit in probe.cgroup_abilities)
    free = ", ".join(noun for limit, noun in _LIMITS.items() if limit not in probe.cgroup_abilities)
    parts = [
        probe.cgroups if probe.cgroup_abilities else "none that this user may write to",
        held and f"can enforce {held}",
        free and f"counted but not enforced: {free}",
    ]
    return Finding("cgroups", Verdict.LIMITED if free else Verdict.OK, "; ".join(filter(None, parts)))


def _gpus(probe: Probe) -> Finding:
    if probe.gpu_fault:
        return Finding("gpus", Verdict.FAULT, probe.gpu_fault)
    if not probe.driver_version and not probe.gpu_models:
        return Finding("gpus", Verdict.OK, "no NVIDIA driver, so this is a CPU node")
    models = ", ".join(f"{count} x {model}" for model, count in Counter(probe.gpu_models).items())
    return Finding("gpus", Verdict.OK, f"{models or 'none'}; driver {probe.driver_version}")


def _controller(layout: Layout) -> Finding:
    if not any(map(os.path.exists, (layout.run, layout.controller_pid, layout.login))):
        return Finding("controller", Verdict.LIMITED, f"no cluster is running in {layout.root}: see `stoker up`")
    try:
        view = asyncio.run(_describe(layout))
    except Unavailable:
        return Finding("controller", Verdict.FAULT, advice_on_outage(layout))
    except StokerError as error:
        return Finding("controller", Verdict.FAULT, str(error))
    detail = f"cluster {view.name}, Stoker {view.version}, {counted(len(view.nodes), 'node')}"
    if silent := [node.name for node in view.nodes if not node.responding]:
        return Finding("controller", Verdict.FAULT, f"{detail}; not responding: {hostlist.fold(silent)}")
    return Finding("controller", Verdict.OK, detail)


async def _describe(layout: Layout) -> ClusterView:
    async with Cluster.at(layout, _PATIENCE_SECONDS, admitter_without_agent(layout)) as cluster:
        return await cluster.describe_cluster()
