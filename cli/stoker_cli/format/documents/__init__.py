"""--json: the facts that Stoker has, under the names that Slurm's data parser v0.0.44 gives them."""

import asyncio
import json
from collections.abc import Iterable

from stoker.options import SLURM_VERSION
from stoker.text import defused, encode
from stoker_cli.format.display import Display
from stoker_cli.format.documents.cluster import license, node, node_group, partition, reservation
from stoker_cli.format.documents.jobs import accounted_job, queued_job, running_step
from stoker_cli.format.documents.values import Document

__all__ = [
    "accounted_job",
    "license",
    "node",
    "node_group",
    "partition",
    "queued_job",
    "render",
    "reservation",
    "running_step",
]


async def render(display: Display, key: str, items: Iterable[Document]) -> str:
    # A long queue takes seconds, during which the same user's srun must keep relaying output.
    return await asyncio.to_thread(_render, display, key, items)


def _render(display: Display, key: str, items: Iterable[Document]) -> str:
    version = dict(zip(("major", "minor", "micro"), SLURM_VERSION.split("."), strict=True))
    meta = {
        "plugin": {"data_parser": "data_parser/v0.0.44"},
        "slurm": {"version": version, "release": SLURM_VERSION, "cluster": display.cluster},
    }
    text = json.dumps({key: list(items), "meta": meta, "errors": [], "warnings": []}, indent=2, ensure_ascii=False)
    # JSON is UTF-8, so other bytes cannot survive it.
    lines = encode(text).decode("utf-8", "replace").split("\n")
    return "\n".join(map(defused, lines)) + "\n"
