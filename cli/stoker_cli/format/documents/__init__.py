"""--json: the facts that Stoker has, under the names that Slurm's data parser v0.0.44 gives them."""

import json
from collections.abc import Iterable, Iterator

from stoker.options import SLURM_VERSION
from stoker.text import defused, encode
from stoker_cli.format.display import Display
from stoker_cli.format.documents.cluster import license, node, node_group, partition, reservation
from stoker_cli.format.documents.jobs import accounted_job, queued_job, running_step
from stoker_cli.format.documents.values import Document
from stoker_cli.format.table import batches

__all__ = [
    "accounted_job",
    "license",
    "node",
    "node_group",
    "pages",
    "partition",
    "queued_job",
    "reservation",
    "running_step",
]


_ITEMS_AT_A_TIME = 50


def pages(display: Display, key: str, items: Iterable[Document]) -> Iterator[str]:
    """One document, in pieces: a long queue takes seconds, in which the same user's srun must go on relaying output."""
    version = dict(zip(("major", "minor", "micro"), SLURM_VERSION.split("."), strict=True))
    meta = {
        "plugin": {"data_parser": "data_parser/v0.0.44"},
        "slurm": {"version": version, "release": SLURM_VERSION, "cluster": display.cluster},
    }
    opening, closing = _text({key: [], "meta": meta, "errors": [], "warnings": []}, "").split("[]", 1)
    lead, is_empty = f"{opening}[\n", True
    for batch in batches(items, _ITEMS_AT_A_TIME):
        yield lead + ",\n".join(_text(item, "    ") for item in batch)
        lead, is_empty = ",\n", False
    yield f"{opening}[]{closing}\n" if is_empty else f"\n  ]{closing}\n"


def _text(document: Document, margin: str) -> str:
    # JSON is UTF-8, so other bytes cannot survive it.
    text = encode(json.dumps(document, indent=2, ensure_ascii=False)).decode("utf-8", "replace")
    return "\n".join(margin + defused(line) for line in text.split("\n"))
