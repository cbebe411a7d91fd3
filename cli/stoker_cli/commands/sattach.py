"""sattach: watch a step that another command started. Leaving, as with Ctrl-C, does nothing to the step."""

from stoker import hostlist
from stoker.errors import StokerError
from stoker.jobs import BATCH_STEP
from stoker.options.sattach import SATTACH, Settings
from stoker_cli.invocation import STDERR, STDIN, STDOUT, Invocation
from stoker_cli.progress import Progress
from stoker_cli.steps.attachment import Attachment, Manner, Target
from stoker_cli.steps.lookup import one_selector, running_step
from stoker_cli.steps.output import Display, Outlet, label_width
from stoker_protos.controller_pb2 import AccessRequest, JobSelector
from stoker_protos.job_pb2 import Step


async def run(call: Invocation) -> int:
    settings, operands = SATTACH.parse(call.caller.arguments, call.caller.environ)
    if len(operands) != 1 or not (selector := one_selector(operands[0])).HasField("step_id"):
        raise StokerError("name one step as JOB.STEP, such as 7.0; squeue -s lists them")
    if selector.step_id == BATCH_STEP:
        raise StokerError(
            f"a batch script writes straight to its log; follow that with: stoker logs -f {selector.job_id}"
        )
    step = await running_step(call.cluster, selector)
    if settings.layout:
        await call.out(_layout(step))
        return 0
    request = AccessRequest(job=JobSelector(job_id=step.attempt.job_id), attempt=step.attempt.number)
    target = Target.of(step, (await call.cluster.access_job(request)).routes)
    return await Attachment(call, Progress(call), target, _manner(call, settings, target)).run()


def _manner(call: Invocation, settings: Settings, target: Target) -> Manner:
    filters = [rank for rank in (settings.input_rank, settings.output_rank, settings.error_rank) if rank is not None]
    if filters and settings.pty:
        raise StokerError("--pty joins task 0 alone, so it cannot be combined with a filter")
    if filters and max(filters) >= target.tasks:
        raise StokerError(f"{target.name} has no task {max(filters)}; its last is {target.tasks - 1}")
    display = Display(
        stdout=Outlet(STDOUT, 0 if settings.pty else settings.output_rank),
        stderr=Outlet(STDERR, 0 if settings.pty else settings.error_rank),
        label_width=label_width(target.tasks) if settings.label else 0,
    )
    return Manner(
        display=display,
        stdin_nodes=target.nodes_with(0 if settings.pty else settings.input_rank),
        raw_terminal=settings.pty and STDIN in call.caller.terminals,
        observe=True,
    )


def _layout(step: Step) -> str:
    tasks = sum(len(share.ranks) for share in step.layout)
    nodes = hostlist.fold(share.node for share in step.layout)
    lines = ["Job step layout:", f"\t{tasks} tasks, {len(step.layout)} nodes ({nodes})", ""]
    for index, share in enumerate(step.layout):
        ranks = "".join(f"{rank} " for rank in share.ranks)
        lines.append(f"\tNode {index} ({share.node}), {len(share.ranks)} task(s): {ranks}")
    return "\n".join(lines) + "\n"
