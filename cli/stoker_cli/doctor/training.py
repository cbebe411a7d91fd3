"""`stoker doctor --train`: one job for each node, with a task on each of its GPUs."""

import asyncio
import json
import os
import sys
from pathlib import Path

from stoker.findings import Finding, Verdict, fault, limited
from stoker.gpu_faults import standing_faults
from stoker.jobs import whole_gpu
from stoker.layout import Layout
from stoker.text import legible
from stoker_cli.doctor import trial
from stoker_cli.doctor.connection import local_nodes
from stoker_protos.cluster_pb2 import Node
from stoker_protos.controller_pb2 import ClusterView

_INSTALL = "Run `pip install 'tensorflow[and-cuda]'` for the python3 on your PATH, or name an image with --image."
OUTCOMES = {
    "trained": (Verdict.OK, "trained a small model", ""),
    "no tensorflow": (Verdict.LIMITED, "nothing was trained, since there is no TensorFlow", _INSTALL),
    "no cuda": (Verdict.LIMITED, "nothing was trained, since this TensorFlow is built without CUDA", _INSTALL),
    "unseen": (Verdict.FAULT, "TensorFlow does not find it", f"It may lack CUDA's libraries. {_INSTALL}"),
    "wrong": (Verdict.FAULT, "the model did not learn, so the GPU computes wrongly", "Drain it, and test the card."),
    "failed": (Verdict.FAULT, "training failed", "See that TensorFlow's CUDA is no newer than the driver supports."),
}
# The user's own Python goes first, since that is the one that their jobs will use.
_LAUNCH = """for python in python3 "$1"; do
    "$python" -c 'import importlib.util as u; exit(not u.find_spec("tensorflow"))' 2>/dev/null && exec "$python" -c "$2"
done
exec "$(command -v python3 || echo "$1")" -c "$2"
"""
_QUEUE_SECONDS, _LIMIT_MINUTES = 30, 5


async def on_each_gpu(layout: Layout, view: ClusterView | None, image: str) -> list[Finding]:
    """Those of this machine or, on one that has none, of the whole cluster."""
    if not view:
        return [limited("train", "nothing was trained, since no cluster answers", "Start one with `stoker up`.")]
    nodes, local = [node for node in view.nodes if _working_gpus(node)], local_nodes(layout)
    if not nodes:
        return [limited("train", "nothing was trained, since no node has a GPU that works", "See `stoker gpus`.")]
    chosen = [node for node in nodes if node.name in local] or nodes
    results = await asyncio.gather(*(_on_node(layout, view, node, image) for node in chosen))
    return [finding for findings in results for finding in findings]


def read_results(node: str, output: bytes) -> list[Finding]:
    lines = (line.partition(trial.RESULT)[2] for line in output.decode(errors="replace").splitlines())
    findings = []
    for result in sorted(map(json.loads, filter(None, lines)), key=lambda result: result["gpu"].zfill(4)):
        verdict, detail, fix = OUTCOMES[result["outcome"]]
        findings.append(Finding("train", verdict, f"{node}:{result['gpu']}: {detail} ({result['note']})", fix))
    return findings


def _working_gpus(node: Node) -> int:
    present = {device.gpu.uuid for device in node.inventory.gpus}
    return sum(gpu.uuid in present and whole_gpu(gpu) not in standing_faults(node) for gpu in node.gpus)


async def _on_node(layout: Layout, view: ClusterView, node: Node, image: str) -> list[Finding]:
    gpus = _working_gpus(node)
    partitions = sorted((each for each in view.partitions if node.name in each.nodes), key=lambda p: not p.is_default)
    if not partitions:
        return [limited("train", f"nothing was trained on {node.name}", "Put it in a partition.")]
    options = {
        "job-name": "doctor",
        "partition": partitions[0].name,
        "nodelist": node.name,
        "nodes": 1,
        "ntasks": gpus,
        "gpus-per-task": 1,
        "time": min(partitions[0].max_time_minutes or _LIMIT_MINUTES, _LIMIT_MINUTES),
        "immediate": _QUEUE_SECONDS,
        "chdir": "/",
    } | ({"container-image": image} if image else {})
    process = await asyncio.create_subprocess_exec(
        *(str(layout.bin / "srun"), *(f"--{name}={value}" for name, value in options.items())),
        *("/bin/sh", "-c", _LAUNCH, "sh", sys.executable, Path(trial.__file__).read_text()),
        # Inside an allocation, srun would make a step of that.
        env={name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "SRUN_"))},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    output, errors = await process.communicate()
    findings = read_results(node.name, output)
    if len(findings) < gpus:
        cause = legible(errors.strip().rpartition(b"\n")[2])
        if b"Unable to allocate resources" in errors:
            return [limited("train", f"nothing was trained on {node.name}: {cause}", "Try again when it is free.")]
        detail = f"{gpus - len(findings)} of the {gpus} GPUs of {node.name} gave no result: {cause}"
        findings.append(fault("train", detail, "`stoker why` tells how the job ended."))
    return findings
