"""sstat: what running steps have used so far, as their nodes measure it."""

import asyncio

from grpc.aio import AioRpcError

from stoker import selectors
from stoker.errors import NotFound, StokerError
from stoker.jobs import BATCH_STEP
from stoker.options.sstat import SSTAT, Settings
from stoker.selectors import selector_of
from stoker_cli import listing
from stoker_cli.format.account_fields import USAGE_FIELDS, Entry
from stoker_cli.format.display import Display
from stoker_cli.format.jobs import JobView, StepView, steps_of
from stoker_cli.invocation import Invocation
from stoker_cli.selection import job_query
from stoker_protos.controller_pb2 import AccessRequest, JobSelector, Route
from stoker_protos.job_pb2 import Usage
from stoker_protos.tasks_pb2 import Measurements, MeasureRequest

_NODE_PATIENCE_SECONDS = 10
_DEFAULT_FIELDS = (
    "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,"
    "MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,"
    "ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,"
    "MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,"
    "TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutAve,"
    "TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,"
    "TRESUsageOutMinTask,TRESUsageOutTot"
)


async def run(call: Invocation) -> int:
    settings, operands = SSTAT.parse(call.caller.arguments, call.caller.environ)
    if settings.list_fields:
        await call.out(USAGE_FIELDS.listing())
        return 0
    table = USAGE_FIELDS.table(settings.fields or _DEFAULT_FIELDS.split(","), settings)
    if not (wanted := [*settings.jobs, *selectors.parse(",".join(operands))]):
        raise StokerError("You didn't give me any jobs to stat; name them with -j")
    display = Display.of(call.caller.environ, "", convert=settings.convert)
    rows: list[Entry] = []
    for selector in wanted:
        # As in Slurm, a job that cannot be measured spoils neither the others nor the exit status.
        try:
            rows += await _measured_steps(call, selector, settings, display)
        except NotFound as error:
            await call.error(str(error))
    await listing.print_pages(call, table.pages(rows, header=settings.header))
    return 0


async def _measured_steps(
    call: Invocation, selector: JobSelector, settings: Settings, display: Display
) -> list[StepView]:
    query = job_query([selector])
    query.include_steps = True
    page = await call.cluster.list_jobs(query)
    views = sorted((JobView(job, display) for job in page.jobs), key=lambda view: view.order)
    measured: list[StepView] = []
    for view, steps in steps_of(views, page.steps):
        if chosen := _chosen([step for step in steps if step.is_live], selector, settings.all_steps):
            await _measure(call, view, chosen)
            measured += chosen
    if not measured:
        raise NotFound(f"no steps running for job {selectors.describe(selector)}; sacct shows those that have ended")
    return measured


def _chosen(steps: list[StepView], selector: JobSelector, all_steps: bool) -> list[StepView]:
    if selector.HasField("step_id"):
        return [step for step in steps if step.step.id == selector.step_id]
    if all_steps:
        return steps
    # Where Slurm would show nothing, the script is what the user is after.
    return [step for step in steps if step.step.id != BATCH_STEP][:1] or steps


async def _measure(call: Invocation, view: JobView, steps: list[StepView]) -> None:
    access = await call.cluster.access_job(AccessRequest(job=selector_of(view.job), attempt=view.job.attempt))
    nodes = {share.node for step in steps for share in step.shares}
    replies = await asyncio.gather(*(_ask(call, route) for route in access.routes if route.node in nodes))
    for step in steps:
        if parts := [reply.steps[step.step.id] for reply in replies if step.step.id in reply.steps]:
            step.step.usage.CopyFrom(_combined(parts))


async def _ask(call: Invocation, route: Route) -> Measurements:
    request = MeasureRequest(permit=route.permit)
    try:
        return await call.cluster.tasks(route).MeasureSteps(request, timeout=_NODE_PATIENCE_SECONDS)
    except AioRpcError as error:
        await call.error(f"node {route.node} is left out: {error.details()}")
        return Measurements()


def _combined(parts: list[Usage]) -> Usage:
    return Usage(
        user_seconds=sum(part.user_seconds for part in parts),
        system_seconds=sum(part.system_seconds for part in parts),
        peak_memory_bytes=max(part.peak_memory_bytes for part in parts),
        peak_gpu_memory_bytes=max(part.peak_gpu_memory_bytes for part in parts),
        gpu_busy_seconds=sum(part.gpu_busy_seconds for part in parts),
    )
