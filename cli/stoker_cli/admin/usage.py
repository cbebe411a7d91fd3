"""stoker usage."""

import csv
import os
import sys
import time
from datetime import datetime
from itertools import islice
from typing import Annotated

import typer

from stoker.errors import StokerError
from stoker.options import comma_list
from stoker.spelling import quoted
from stoker.text import legible
from stoker.times import parse_moment, zone_of
from stoker.usage_records import FIGURES, PERIODS, Record, breaks_of, midnight, records_of
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_protos.sharing_pb2 import UsageQuery

_MOST_PERIODS = 10_000
_HEADINGS = ("JOBS", "GPU-HOURS", "CPU-HOURS", "GPU BUSY", "OF CLUSTER", "COST")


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
    if len(periods) > 1 or not set(periods) <= set(PERIODS):
        raise StokerError(f"--by={quoted(by)}: give any of account and user, and at most one of {', '.join(PERIODS)}")
    if as_csv and as_json:
        raise StokerError("give --csv or --json, not both")
    end = min(now, parse_moment(until, now, zone, past=True)) if until else now
    last_day = datetime.fromtimestamp(max(0, end - 1), zone).date()
    start = parse_moment(since, now, zone, past=True) if since else midnight(last_day.replace(day=1), zone)
    if start >= end:
        raise StokerError("--since must be before --until, and in the past")
    breaks = list(islice(breaks_of(periods[0], start, end, zone), _MOST_PERIODS)) if periods else []
    if len(breaks) == _MOST_PERIODS:
        raise StokerError(f"a report has at most {_MOST_PERIODS} periods; give a later --since, or longer periods")

    query = UsageQuery(since=start, until=end, breaks=breaks, users=comma_list(legible(user)))
    query.accounts.extend(comma_list(legible(account)))
    report = administer(directory, lambda cluster: cluster.report_usage(query))
    edges = [start, *breaks, end]
    records = records_of(report, keys, edges, zone)
    if as_json:
        print_json([record | {"currency": report.currency} for record in records])
    elif as_csv:
        rows = ([*map(_inert, record.values()), report.currency] for record in records)
        csv.writer(sys.stdout, lineterminator="\n").writerows([[*keys, *FIGURES, "currency"], *rows])
    else:
        total = records_of(report, [], edges, zone) if len(records) > 1 else []
        labels = [[str(record[key] or "-") for key in keys] for record in records] + [
            ["total", *[""] * (len(keys) - 1)]
        ]
        cells = (
            label + _cells(record, report.currency) for label, record in zip(labels, records + total, strict=False)
        )
        print_table([*map(str.upper, keys), *_HEADINGS], cells)


def _cells(record: Record, currency: str) -> list[str]:
    forms = ("{}", "{:.2f}", "{:.2f}", "{:.0f}%", "{:.1f}%", f"{{:.2f}} {currency}")
    return ["-" if record[key] is None else form.format(record[key]) for key, form in zip(FIGURES, forms, strict=True)]


def _inert(value: str | float | None) -> str | float | None:
    """A spreadsheet would run a name that begins like a formula."""
    if not isinstance(value, str):
        return value
    return f"'{legible(value)}" if value.lstrip()[:1] in tuple("=+-@") else legible(value)
