"""Images on their way to a job's nodes, in words."""

from collections.abc import Sequence

from stoker.text import legible
from stoker.units import format_bytes
from stoker_cli.format.resources import node_list
from stoker_protos.job_pb2 import Pull


def describe_pulls(pulls: Sequence[Pull]) -> str:
    """As in "downloading 40% of 2.1 GB on n[1-4]: ubuntu". The stage is that of the node that is furthest behind."""
    if not pulls:
        return ""
    slowest = min(pulls, key=lambda pull: (pull.stage == "unpacking", pull.stage == "downloading", _fraction(pull)))
    nodes = node_list(list({pull.node for pull in pulls}))
    images = ", ".join(sorted({legible(pull.image) for pull in pulls}))
    return f"{legible(slowest.stage)}{_amount(slowest)} on {nodes}: {images}"


def _fraction(pull: Pull) -> float:
    return min(1, pull.done_bytes / pull.total_bytes) if pull.total_bytes else 0


def _amount(pull: Pull) -> str:
    if pull.total_bytes:
        return f" {int(100 * _fraction(pull))}% of {format_bytes(pull.total_bytes)}"
    return f" {format_bytes(pull.done_bytes)}" if pull.done_bytes else ""
