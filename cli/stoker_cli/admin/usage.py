"""stoker usage."""

import csv
import os
import sys
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta, tzinfo
from itertools import islice
from typing import Annotated

import typer

from stoker.errors import StokerError
from stoker.options import comma_list
from stoker.spelling import quoted
from stoker.text import legible
from stoker.times import parse_moment, zone_of
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_protos.sharing_pb2 import UsageQuery, UsageReport

_PERIODS = ("day", "week", "month", "year")
_MOST_PERIODS = 10_000
_FIGURES = ("jobs", "gpu_hours", "cpu_hours", "gpu_busy_percent", "cluster_percent", "cost")
_HEADINGS = ("JOBS", "GPU-HOURS", "CPU-HOURS", "GPU BUSY", "OF CLUSTER", "COST")
Record = dict[str, str | float | None]


def usage(
    by: Annotated[
        str, typer.Option(help="Any of account and user, and one of day, week, month and year.")
    ] = "account,user",
    since: Annotated[
        str, typer.Option(help="As in 2026-03-01 or now-7days. By default, the first of this month.")
    ] = "",
    until: Annotated[str, typer.Option(help="By default, now.")] = "",
    user: Annotated[str, typer.Option("--user", "-u", help="Only these users.")] = "",
    account: Annotated[str, typer.Option("--account", "-A", help="Only these accounts, and those below them.")] = "",
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
    directory: ClusterOption = None,
) -> None:
    """Report GPU-hours, how busy the GPUs were, and cost."""
    keys, now, zone = list(dict.fromkeys(comma_list(by.lower()))), time.time(), zone_of(os.environ)
    periods = [key for key in keys if key not in ("account", "user")]
    if len(periods) > 1 or not set(periods) <= set(_PERIODS):
        raise StokerError(f"--by={quoted(by)}: give any of account and user, and at most one of {', '.join(_PERIODS)}")
    if as_csv and as_json:
        raise StokerError("give --csv or --json, not both")
    end = min(now, parse_moment(until, now, zone, past=True)) if until else now
    last_day = datetime.fromtimestamp(max(0, end - 1), zone).date()
    start = parse_moment(since, now, zone, past=True) if since else _midnight(last_day.replace(day=1), zone)
    if start >= end:
        raise StokerError("--since must be before --until, and in the past")
    breaks = list(islice(_breaks(periods[0], start, end, zone), _MOST_PERIODS)) if periods else []
    if len(breaks) == _MOST_PERIODS:
        raise StokerError(f"a report has at most {_MOST_PERIODS} periods; give a later --since, or longer periods")

    query = UsageQuery(since=start, until=end, breaks=breaks, users=comma_list(legible(user)))
    query.accounts.extend(comma_list(legible(account)))
    report = administer(directory, lambda cluster: cluster.report_usage(query))
    edges = [start, *breaks, end]
    records = _records(report, keys, edges, zone)
    if as_json:
        print_json([record | {"currency": report.currency} for record in records])
    elif as_csv:
        rows = ([*map(_inert, record.values()), report.currency] for record in records)
        csv.writer(sys.stdout, lineterminator="\n").writerows([[*keys, *_FIGURES, "currency"], *rows])
    else:
        total = _records(report, [], edges, zone) if len(records) > 1 else []
        labels = [[str(record[key] or "-") for key in keys] for record in records] + [
            ["total", *[""] * (len(keys) - 1)]
        ]
        cells = (
            label + _cells(record, report.currency) for label, record in zip(labels, records + total, strict=False)
        )
        print_table([*map(str.upper, keys), *_HEADINGS], cells)


def _records(report: UsageReport, keys: list[str], edges: list[float], zone: tzinfo) -> list[Record]:
    is_by_period = not set(keys).isdisjoint(_PERIODS)
    groups: dict[tuple[str, ...], list[UsageReport.Row]] = {}
    for row in report.rows:
        day = datetime.fromtimestamp(edges[row.period], zone)
        labels = {"day": f"{day:%F}", "week": f"{day:%G-W%V}", "month": f"{day:%Y-%m}", "year": f"{day:%Y}"}
        labels |= {"account": row.account, "user": row.user}
        groups.setdefault(tuple(labels[key] for key in keys), []).append(row)
    records: list[Record] = []
    for group, rows in sorted(groups.items()):
        period = rows[0].period
        capacity = report.gpus * (edges[period + 1] - edges[period] if is_by_period else edges[-1] - edges[0])
        held, measured = sum(row.gpu_seconds for row in rows), sum(row.measured_gpu_seconds for row in rows)
        figures = (
            sum(row.jobs if is_by_period else row.first_jobs for row in rows),
            round(held / 3600, 6),
            round(sum(row.cpu_seconds for row in rows) / 3600, 6),
            round(100 * sum(row.busy_gpu_seconds for row in rows) / measured, 1) if measured else None,
            round(100 * held / capacity, 1) if capacity else None,
            round(sum(row.cost for row in rows), 6),
        )
        records.append({**dict(zip(keys, group, strict=True)), **dict(zip(_FIGURES, figures, strict=True))})
    return records


def _cells(record: Record, currency: str) -> list[str]:
    forms = ("{}", "{:.2f}", "{:.2f}", "{:.0f}%", "{:.1f}%", f"{{:.2f}} {currency}")
    return ["-" if record[key] is None else form.format(record[key]) for key, form in zip(_FIGURES, forms, strict=True)]


def _inert(value: str | float | None) -> str | float | None:
    """A spreadsheet would run a name that begins like a formula."""
    if not isinstance(value, str):
        return value
    return f"'{legible(value)}" if value.lstrip()[:1] in tuple("=+-@") else legible(value)


def _breaks(period: str, start: float, end: float, zone: tzinfo) -> Iterator[float]:
    day = datetime.fromtimestamp(start, zone).date()
    while (at := _midnight(day := day + timedelta(days=1), zone)) < end:
        begins = {"day": True, "week": not day.weekday(), "month": day.day == 1, "year": (day.month, day.day) == (1, 1)}
        if begins[period]:
            yield at


def _midnight(day: date, zone: tzinfo) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()
