"""Putting together what a step's nodes tell of its failure. The record stays small, whatever they send."""

from stoker.evidence import MOST_EXITS, MOST_LINES, MOST_WORKERS, most_to_blame, plain_line
from stoker_protos.job_pb2 import Evidence


def add(whole: Evidence, part: Evidence, node: str) -> None:
    exits = sorted((*whole.exits, *part.exits), key=lambda exit: exit.at)
    whole.has_more_exits |= part.has_more_exits or len(exits) > MOST_EXITS
    del whole.exits[:]
    whole.exits.extend(exits[:MOST_EXITS])

    known, new = whole.culprit, part.culprit
    if not whole.HasField("culprit") or most_to_blame([known, new]) is new:
        known.CopyFrom(new)
        known.node = node
        known.lines[:] = map(plain_line, new.lines[-MOST_LINES:])
        del known.workers[MOST_WORKERS:]
        whole.memory_limit_bytes, whole.peak_memory_bytes = part.memory_limit_bytes, part.peak_memory_bytes
