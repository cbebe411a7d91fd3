"""Slurm's names for the states of jobs, long and short."""

from stoker.errors import StokerError
from stoker.spelling import quoted

# With those that no job here is ever in, because scripts list them when they filter.
STATE_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    "DEADLINE": "DL",
    "REQUEUED": "RQ",
    "BOOT_FAIL": "BF",
    "CONFIGURING": "CF",
    "PREEMPTED": "PR",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}

_BY_SPELLING = {spelling: name for name, code in STATE_CODES.items() for spelling in (name, code)}


def parse_states(text: str) -> frozenset[str]:
    """Long names, from a list such as "PD,running", or from "all"."""
    words = [word.upper() for word in text.split(",") if word] or [""]
    if "ALL" in words:
        return frozenset(STATE_CODES)
    for word in words:
        if word not in _BY_SPELLING:
            raise StokerError(f"Invalid job state specified: {quoted(word)}; the states are {', '.join(STATE_CODES)}")
    return frozenset(_BY_SPELLING[word] for word in words)
