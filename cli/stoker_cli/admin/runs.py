"""stoker runs."""

import sys
from typing import Annotated

import typer

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.options import comma_list
from stoker.runs import queries, table
from stoker.runs.columns import FACTS, value_of
from stoker.spelling import nearest, quoted
from stoker.text import legible
from stoker.units import MAX_COUNT
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.listings import AsJson, print_json
from stoker_cli.admin.messages import note
from stoker_cli.admin.run_table import SHOWN_RUNS, print_runs
from stoker_protos.runs_pb2 import RunPage, RunQuery


def runs(
    jobs: Annotated[
        list[int] | None, typer.Argument(metavar="[JOB]...", min=1, max=MAX_COUNT, help="Only these runs.")
    ] = None,
    workspace: Annotated[str | None, typer.Option("--workspace", "-w", help="Only runs in this workspace.")] = None,
    experiment: Annotated[str | None, typer.Option("--experiment", "-e", help="Only runs in this experiment.")] = None,
    sweep: Annotated[int | None, typer.Option(metavar="JOB", min=1, max=MAX_COUNT, help="Only its trials.")] = None,
    state: Annotated[str, typer.Option("--state", "-t", help="Only these states, as in running,failed.")] = "",
    user: Annotated[str, typer.Option("--user", "-u", help="Only these users' runs.")] = "",
    everyone: Annotated[bool, typer.Option("--all", "-a", help="All that you may see, not only your own.")] = False,
    conditions: Annotated[
        list[str] | None,
        typer.Option("--filter", "-f", help="As in 'accuracy>0.9' or optimizer=adam; may be repeated."),
    ] = None,
    sort: Annotated[
        list[str] | None,
        typer.Option("--sort", "-s", help="Columns, as in loss, or -accuracy for the highest first. Default: -id."),
    ] = None,
    columns: Annotated[str, typer.Option(help="Show only these, as in id,lr,'max(accuracy)'.")] = "",
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=0, max=MAX_COUNT, help=f"At most so many; 0 for all. A terminal gets {SHOWN_RUNS}."
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
    directory: ClusterOption = None,
) -> None:
    """List runs with their flags, metrics, state and GPU-hours."""
    if as_csv and as_json:
        raise StokerError("give --csv or --json, not both")
    is_for_reading = sys.stdout.isatty() and not as_csv and not as_json
    query = RunQuery(
        job_ids=jobs,
        users=comma_list(legible(user)),
        workspace=workspace and legible(workspace),
        experiment=experiment and legible(experiment),
        sweep_id=sweep or 0,
        states=queries.parse_states(state) if state else (),
        conditions=map(queries.parse_condition, conditions or ()),
        order=[queries.parse_order(column) for text in sort or () for column in comma_list(text)],
        limit=SHOWN_RUNS if limit is None and is_for_reading else limit or 0,
    )
    only_own = not (everyone or jobs or user or workspace or experiment or sweep)
    page = administer(directory, lambda cluster: _list(cluster, query, only_own))

    chosen = [column.strip() for column in comma_list(legible(columns))]
    if as_csv:
        sys.stdout.write(table.as_csv(page.runs, chosen or table.columns_of(page.runs)))
    elif as_json and chosen:
        print_json([{key: table.for_json(row[key]) for key in row} for row in table.rows(page.runs, chosen)])
    elif as_json:
        print_json(list(map(table.as_document, page.runs)))
    elif page.runs:
        print_runs(page.runs, chosen)
    else:
        is_narrowed = not only_own or query.states or query.conditions
        note("no run matches" if is_narrowed else "you have no runs; `stoker train` starts one")
    if limit is None and len(page.runs) < page.total:
        note(f"these are {len(page.runs)} of {page.total} runs; --limit 0 shows all")
    _point_out_slips(page, [*chosen, *(order.column for order in query.order)])


async def _list(cluster: Cluster, query: RunQuery, only_own: bool) -> RunPage:
    if only_own:
        query.users.append((await cluster.describe_cluster(brief=True)).caller.name)
    page = await cluster.list_runs(query)
    if query.conditions and not page.runs:
        sample = RunQuery()
        sample.CopyFrom(query)
        sample.ClearField("conditions")
        sample.limit = SHOWN_RUNS
        _point_out_slips(await cluster.list_runs(sample), [condition.column for condition in query.conditions])
    elif missing := sorted(set(query.job_ids) - {run.job.id for run in page.runs}):
        # It raises if that is no run of the caller's, and not if a filter has left it out.
        await queries.find_run(cluster, missing[0])
    return page


def _point_out_slips(page: RunPage, columns: list[str]) -> None:
    """It is no error, since a run may have yet to log that metric."""
    for column in columns if page.runs else ():
        if column not in FACTS and all(value_of(run, column) is None for run in page.runs):
            known = (name if name in FACTS else name.partition(".")[2] for name in table.columns_of(page.runs))
            guess = f"; did you mean {close}?" if (close := nearest(column, known)) else ""
            note(f"no run here has a flag or a metric {quoted(column)}{guess}")
