"""A site's own workload, from what `sacct -P` printed."""

import re
from collections import Counter
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from benchmarks.replay.workload import Work
from stoker.errors import StokerError
from stoker.quotas import ROOT
from stoker.spelling import quoted
from stoker.times import parse_minutes
from stoker.units import parse_memory_mb

COMMAND = "sacct -aXP -S 2026-01-01 -o JobID,User,Account,Partition,Submit,Start,End,Timelimit,AllocTRES"
_NEEDED = ("jobid", "user", "submit", "start", "end", "timelimit", "alloctres")


def read(path: Path) -> tuple[list[Work], Counter[str]]:
    """The jobs, and how many lines were left out for each cause."""
    content = path.read_bytes()
    is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    # A copy from a terminal has the command above the table, and a prompt below it.
    heading, *lines = [line for line in re.split("[\r\n]+", text) if "|" in line] or [""]
    columns = [name.strip().lower() for name in heading.split("|")]
    if lacking := [name for name in _NEEDED if name not in columns]:
        raise StokerError(f"{path} has no column {lacking[0]}; write it with `{COMMAND}`")
    jobs, left_out = [], Counter[str]()
    for line in lines:
        fields = [field.strip() for field in line.split("|")]
        row = dict(zip(columns, fields, strict=False))
        if len(fields) != len(columns):
            left_out["with a | in a field, or cut short"] += 1
        elif "." in row["jobid"]:
            left_out["of steps"] += 1
        elif not (row["start"][:1].isdigit() and row["end"][:1].isdigit() and row["alloctres"]):
            left_out["of jobs that never ran or had not ended"] += 1
        else:
            jobs.append(_work(row, path))
    if not jobs:
        raise StokerError(f"{path} has no job that has run and ended")
    first = min(job.submitted_at for job in jobs)
    jobs.sort(key=lambda job: job.submitted_at)
    return [replace(job, submitted_at=job.submitted_at - first) for job in jobs], left_out


def _work(row: dict[str, str], path: Path) -> Work:
    try:
        submitted_at, start, end = (_moment(row[name]) for name in ("submit", "start", "end"))
        tres = {name: amount for name, _, amount in (item.partition("=") for item in row["alloctres"].split(","))}
        typed_gpus = sum(int(amount) for name, amount in tres.items() if name.startswith("gres/gpu:"))
        return Work(
            submitted_at,
            max(1, end - start),
            parse_minutes(row["timelimit"]) if row["timelimit"][:1].isdigit() else 0,
            row["user"],
            row.get("account", "").lower() or ROOT,
            int(tres.get("node", 1)),
            int(tres.get("cpu", 1)),
            int(tres.get("gres/gpu", typed_gpus)),
            _megabytes(tres.get("mem", "0")),
            row.get("partition", ""),
        )
    except (ValueError, StokerError) as error:
        raise StokerError(f"{path}, job {quoted(row['jobid'])}: {error}; write the file with `{COMMAND}`") from None


def _moment(text: str) -> float:
    return float(text) if text.isdigit() else datetime.fromisoformat(text).timestamp()


def _megabytes(text: str) -> int:
    """sacct writes fractions, as in 62.50G, which no option takes."""
    number, unit = text.rstrip("KMGTP"), text.lstrip("0123456789.")
    return round(float(number) * parse_memory_mb(f"1024{unit}") / 1024)
