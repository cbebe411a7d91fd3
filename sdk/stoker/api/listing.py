"""Runs as a table."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

from stoker.api import blocking
from stoker.api.job import Job
from stoker.client import Cluster, find_layout
from stoker.errors import StokerError
from stoker.runs import table
from stoker.runs.columns import number_in
from stoker.runs.queries import parse_condition, parse_order
from stoker_protos.runs_pb2 import Run, RunQuery


def list_runs(
    *where: str,
    workspace: str | None = None,
    experiment: str | None = None,
    sweep: Job | int | None = None,
    sort: str | Sequence[str] = (),
    limit: int | None = None,
    frame: bool = True,
) -> Any:
    """Your runs, the newest first: a DataFrame where pandas is installed, and otherwise a list of dicts.

    The columns are those of `stoker runs --csv`, with `flags.NAME` for each flag and `metrics.NAME` for the last
    value of each metric. A flag whose values are all numbers comes as numbers.

    Args:
        where: Comparisons that must all hold, such as `"val_accuracy>0.9"` or `"state=completed"`.
        workspace: Only runs in this one, whoever's they are.
        experiment: Likewise.
        sweep: Only the trials of this one.
        sort: Columns; a minus before one puts its highest first.
        limit: Only so many.
        frame: False gives the list even where pandas is installed.
    """
    if limit is not None and not 0 <= limit < 2**32:
        raise StokerError(f"a limit is a number of runs, not {limit}")
    query = RunQuery(
        conditions=map(parse_condition, where),
        workspace=workspace,
        experiment=experiment,
        sweep_id=0 if sweep is None else (sweep if isinstance(sweep, Job) else Job(sweep)).id,
        order=map(parse_order, [sort] if isinstance(sort, str) else sort),
        limit=limit or 0,
    )

    async def find(cluster: Cluster) -> Sequence[Run]:
        if workspace is None and experiment is None and sweep is None:
            query.users.append((await cluster.describe_cluster(brief=True)).caller.name)
        return (await cluster.list_runs(query)).runs[:limit]

    runs = blocking.call(find_layout(os.environ), find)
    columns = table.columns_of(runs)
    rows: list[dict[str, Any]] = table.rows(runs, columns)
    for row in rows:
        row["submitted_at"] = datetime.fromtimestamp(row["submitted_at"], UTC)
    for column in columns:
        if column.startswith("flags."):
            _to_numbers([row for row in rows if row[column] is not None], column)
    if not frame or not find_spec("pandas"):
        return rows
    import pandas

    return pandas.DataFrame(rows, columns=columns)


def _to_numbers(rows: list[dict[str, Any]], column: str) -> None:
    if all(number_in(row[column]) is not None for row in rows):
        for row in rows:
            row[column] = int(row[column]) if row[column].removeprefix("-").isdecimal() else float(row[column])
