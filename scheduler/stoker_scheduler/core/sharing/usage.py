"""What jobs have held, and what that costs, added up by period, account and user."""

from bisect import bisect_right
from collections.abc import Iterable

from stoker.accounts import Tree
from stoker.config.model import PricesConfig
from stoker.errors import StokerError
from stoker.jobs import gpus_in
from stoker_protos.job_pb2 import Job, Share
from stoker_protos.sharing_pb2 import UsageQuery, UsageReport

MOST_PERIODS = 10_000


def add_up(
    jobs: Iterable[Job], query: UsageQuery, tree: Tree, prices: PricesConfig, now: float
) -> list[UsageReport.Row]:
    """Every attempt counts for the part of its run that lies in each period, unless it was lost to a GPU fault."""
    edges = [query.since, *query.breaks, query.until or now]
    if len(edges) > MOST_PERIODS + 1 or edges != sorted(edges):
        raise StokerError(f"a report has at most {MOST_PERIODS} periods, and ends after it begins")
    accounts, users = _with_those_below(tree, query.accounts), set(query.users)
    rows: dict[tuple[int, str, str], UsageReport.Row] = {}
    for job in jobs:
        account, user, ended_at = job.request.account, job.user.name, job.ended_at or now
        if (
            not job.started_at
            or job.uncharged
            or (accounts and account not in accounts)
            or (users and user not in users)
        ):
            continue
        gpus, cpus = sum(map(gpus_in, job.allocation)), sum(len(share.cpus) for share in job.allocation)
        hourly = sum(_hourly_price(share, prices) for share in job.allocation)
        # Nodes report the load when a job ends, and only for GPUs that have a driver.
        is_measured = job.ended_at and any(gpu.uuid for share in job.allocation for gpu in share.gpus)
        busy = min(gpus, job.usage.gpu_busy_seconds / max(1e-9, ended_at - job.started_at))
        first = max(0, bisect_right(edges, job.started_at) - 1)
        for period in range(first, len(edges) - 1):
            if (seconds := min(ended_at, edges[period + 1]) - max(job.started_at, edges[period])) <= 0:
                break
            if (key := (period, account, user)) not in rows:
                rows[key] = UsageReport.Row(period=period, account=account, user=user)
            row = rows[key]
            row.jobs += 1
            row.first_jobs += period == first
            row.gpu_seconds += gpus * seconds
            row.cpu_seconds += cpus * seconds
            row.cost += hourly * seconds / 3600
            if is_measured:
                row.measured_gpu_seconds += gpus * seconds
                row.busy_gpu_seconds += busy * seconds
    return list(rows.values())


def _with_those_below(tree: Tree, accounts: Iterable[str]) -> set[str]:
    named = set(accounts)
    lineages = {name: tree.lineage((name, "")) for name, user in tree.associations if not user}
    return named | {name for name, above in lineages.items() if any(each.account in named for each in above)}


def _hourly_price(share: Share, prices: PricesConfig) -> float:
    by_type, price = dict(prices.gpu_types), prices.cpu_hour * len(share.cpus)
    for gpu in share.gpus:
        part = gpus_in(Share(gpus=[gpu]))
        # A price for a type of slice is for the slice, not for its whole GPU.
        price += by_type[gpu.type] * part / (gpu.part_of_parent or 1) if gpu.type in by_type else prices.gpu_hour * part
    return price
