"""The controller's report of usage, added up by account, user and period, for `stoker usage` and the console."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta, tzinfo

from stoker_protos.sharing_pb2 import UsageReport

PERIODS = ("day", "week", "month", "year")
FIGURES = ("jobs", "gpu_hours", "cpu_hours", "gpu_busy_percent", "cluster_percent", "cost")
Record = dict[str, str | float | None]


def records_of(report: UsageReport, keys: list[str], edges: list[float], zone: tzinfo) -> list[Record]:
    is_by_period = not set(keys).isdisjoint(PERIODS)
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
        records.append({**dict(zip(keys, group, strict=True)), **dict(zip(FIGURES, figures, strict=True))})
    return records


def breaks_of(period: str, start: float, end: float, zone: tzinfo) -> Iterator[float]:
    day = datetime.fromtimestamp(start, zone).date()
    while (at := midnight(day := day + timedelta(days=1), zone)) < end:
        begins = {"day": True, "week": not day.weekday(), "month": day.day == 1, "year": (day.month, day.day) == (1, 1)}
        if begins[period]:
            yield at


def midnight(day: date, zone: tzinfo) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()
