"""sprio: what the priorities of pending jobs are made of."""

from collections.abc import Callable
from typing import NamedTuple

from stoker.errors import StokerError
from stoker.options.sharing import SPRIO, PrioritySettings
from stoker_cli import listing
from stoker_cli.format.specs import Catalogue
from stoker_cli.format.table import Field
from stoker_cli.invocation import Invocation
from stoker_protos.controller_pb2 import JobQuery
from stoker_protos.job_pb2 import PENDING, Job
from stoker_protos.sharing_pb2 import PriorityFactors

_HIGHEST_PRIORITY = 2**32 - 1
_FACTORS = {"age": "A", "fair_share": "F", "size": "J", "qos": "Q"}
_LONG = "%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T"
_LONG_NORMALIZED = "%.15i %9r %.8u %10y %10a %10b %10f %10j %10p %10q %20t"


class _Row(NamedTuple):
    # None in the line of weights.
    job: Job | None
    weights: PriorityFactors
    cluster: str


def _of_job(letter: str, header: str, value: Callable[[Job], str | int], of_weights: str = "") -> Field[_Row]:
    return Field(header, letter, header, lambda row: value(row.job) if row.job else of_weights)


def _factor(name: str, letter: str, header: str) -> list[Field[_Row]]:
    def factor(row: _Row) -> float:
        return float(getattr(row.job.priority_factors, name)) if row.job else 1

    def weighted(row: _Row) -> int:
        return round(factor(row) * float(getattr(row.weights, name)))

    return [
        Field(header, letter, header, weighted, factor),
        Field("", letter.lower(), header, lambda row: f"{factor(row):.7f}" if row.job else weighted(row), factor),
    ]


def _gpus(row: _Row, weight: float) -> str:
    if not row.job:
        return f"gres/gpu={row.weights.gpus:.0f}" if row.weights.gpus else "(null)"
    part = row.job.priority_factors.gpus
    return f"gres/gpu={part * weight:.{2 if weight == 1 else 0}f}" if part and row.weights.gpus else ""


_FIELDS = Catalogue(
    [
        _of_job("i", "JOBID", lambda job: job.id, "Weights"),
        _of_job("r", "PARTITION", lambda job: ",".join(job.request.partitions)),
        _of_job("u", "USER", lambda job: job.user.name),
        _of_job("o", "ACCOUNT", lambda job: job.request.account),
        _of_job("n", "QOSNAME", lambda job: job.request.qos),
        _of_job("Y", "PRIORITY", lambda job: job.priority),
        _of_job("y", "PRIORITY", lambda job: f"{job.priority / _HIGHEST_PRIORITY:.14f}"),
        _of_job("N", "NICE", lambda job: job.request.nice),
        _of_job("S", "SITE", lambda _: 0, "1"),
        _of_job("B", "ASSOC", lambda _: 0, "0"),
        _of_job("b", "ASSOC", lambda _: f"{0:.7f}", "0"),
        _of_job("P", "PARTITION", lambda _: 0, "0"),
        _of_job("p", "PARTITION", lambda _: f"{0:.7f}", "0"),
        *_factor("age", "A", "AGE"),
        *_factor("fair_share", "F", "FAIRSHARE"),
        *_factor("size", "J", "JOBSIZE"),
        *_factor("qos", "Q", "QOS"),
        Field("", "T", "TRES", lambda row: _gpus(row, row.weights.gpus)),
        Field("", "t", "TRES", lambda row: _gpus(row, 1)),
        Field("", "c", "CLUSTER", lambda row: row.cluster),
    ]
)


async def run(call: Invocation) -> int:
    settings, operands = SPRIO.parse(call.caller.arguments, call.caller.environ)
    listing.refuse_operands(operands, "name jobs with -j")
    view = await listing.describe_cluster(call, settings.clusters, brief=True)
    if not view.HasField("priority_weights"):
        raise StokerError(
            "You are not running a supported priority plugin: jobs go first come, first served until there are "
            "accounts, or [sharing] sets multifactor"
        )
    weights = view.priority_weights
    table = await listing.choose_table(call, _FIELDS, settings.format or _format(settings, weights), "")
    rows = [_Row(None, weights, view.name)]
    if not settings.weights:
        query = JobQuery(jobs=settings.jobs, users=settings.users, partitions=settings.partitions, states=[PENDING])
        query.with_priority_factors = True
        jobs = (await call.cluster.list_jobs(query)).jobs
        rows = [
            _Row(job, weights, view.name) for job in jobs if job.eligible_at and not job.hold and not job.dependencies
        ]
        if not rows and (settings.jobs or settings.users):
            await call.out("Unable to find jobs matching user/id(s) specified\n")
            return 1
        _FIELDS.sort(rows, f"{settings.sort},i")
    await listing.print_pages(call, table.as_json(rows) if settings.json else table.pages(rows, header=settings.header))
    return 0


def _format(settings: PrioritySettings, weights: PriorityFactors) -> str:
    """Without --long, only the factors that have a weight."""
    if settings.long:
        return _LONG_NORMALIZED if settings.normalized else _LONG
    letters = [letter for name, letter in _FACTORS.items() if getattr(weights, name)]
    if settings.normalized:
        columns = ["%10y", *(f"%10{letter.lower()}" for letter in letters), *(["%20t"] if weights.gpus else [])]
    else:
        columns = ["%.10Y %.10S", *(f"%.10{letter}" for letter in letters), *(["%.20T"] if weights.gpus else [])]
    return " ".join(["%.15i %9r", *(["%.8u"] if settings.users else []), *columns])
