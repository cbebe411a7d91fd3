"""How the options of sbatch, srun and salloc bear on one another."""

from stoker.errors import StokerError
from stoker.options.job.containers import ADJUSTMENTS, names_container
from stoker.options.job.settings import JobOptions
from stoker.text import counted
from stoker_protos.job_pb2 import JobRequest, StepSpec

_MUTUALLY_EXCLUSIVE = (
    ("--mem", "--mem-per-cpu", "--mem-per-gpu"),
    ("--cpus-per-task", "--cpus-per-gpu"),
    ("--ntasks-per-gpu", "--gpus-per-task"),
    ("--exclusive", "--oversubscribe"),
    ("--exact", "--whole"),
    ("--exclusive", "--overlap"),
    ("--relative", "--nodelist"),
    ("--container", "--container-image"),
)
_GPU_COUNTS = frozenset({"--gres", "--gpus", "--gpus-per-node", "--gpus-per-task"})
_RETENTION = frozenset({"--retain", "--retain-on", "--retain-allocation"})
_FOR_WHOLE_JOB = frozenset({"--checkpoint-signal", "--on-hang", "--machine", "--rendezvous"})


def settle(options: JobOptions) -> None:
    """Refuse options that contradict each other, and make the request consistent."""
    request, typed = options.request, _typed(options)
    for group in _MUTUALLY_EXCLUSIVE:
        if len(clashing := [name for name in group if name in typed]) > 1:
            raise StokerError(f"{' and '.join(clashing)} are mutually exclusive; give one of them")
    if request.retries and request.HasField("requeue") and not request.requeue:
        raise StokerError("--retries and --no-requeue are mutually exclusive; give one of them")
    if "[" in request.constraint and _may_span_nodes(request):
        raise StokerError("Invalid feature specification: [a|b] is supported only with --nodes=1; name one feature")
    if request.cpus_per_task and request.cpus_per_gpu:
        request.ClearField("cpus_per_task" if "--cpus-per-gpu" in typed else "cpus_per_gpu")
    if options.use_min_nodes and request.min_nodes:
        request.max_nodes = request.min_nodes
    if 0 < request.tasks < request.min_nodes:
        options.warnings.append(
            f"can't run {request.tasks} processes on {request.min_nodes} nodes, setting nnodes to {request.tasks}"
        )
        request.min_nodes = request.max_nodes = request.tasks
    if not names_container(request):
        _drop_idle_adjustments(options, typed)


def settle_step(options: JobOptions) -> None:
    """The same for srun, where what is typed displaces whatever it contradicts in the job's variables."""
    request, typed = options.request, _typed(options)
    if options.job:
        if "--job-name" not in typed:
            request.ClearField("name")
        _displace_layout(request, typed)
        _displace_gpus(request, typed)
        _leave_to_job(options, typed)
    settle(options)
    if 0 < request.max_nodes * request.tasks_per_node < request.tasks:
        options.warnings.append(
            f"can't honor --ntasks-per-node={request.tasks_per_node} with {request.tasks} tasks on "
            f"{counted(request.max_nodes, 'node')}, so it is ignored; give --nodes or --ntasks as well"
        )
        request.ClearField("tasks_per_node")
    if options.external_launcher:
        _open_to_launcher(options)
    elif not options.whole and (request.cpus_per_task or request.cpus_per_gpu or (options.job and request.exclusive)):
        options.step.exact = True
    if options.pty:
        options.step.whole_lines = False


def _drop_idle_adjustments(options: JobOptions, typed: set[str]) -> None:
    """A step that names no container may be in its job's, on which the same variables have had their effect."""
    for field, adjustments in ADJUSTMENTS.items():
        given = [option.name for option in adjustments if option.name in typed]
        if given and options.job:
            continue
        options.request.ClearField(field)  # type: ignore[arg-type]
        if given:
            options.warnings.append(f"{given[0]} has no effect without --container-image or --container-name")


def _leave_to_job(options: JobOptions, typed: set[str]) -> None:
    if "--volume" in typed:
        raise StokerError("--volume is for a whole job, whose steps all see it; give it to sbatch or salloc")
    for name in sorted(typed & _FOR_WHOLE_JOB):
        options.warnings.append(f"{name} has no effect on a step; give it to sbatch or salloc")
    for name in sorted(typed & _RETENTION):
        options.warnings.append(f"{name} has no effect on a step; give it to sbatch or salloc, or use `stoker retain`")


def _open_to_launcher(options: JobOptions) -> None:
    """The tasks are mpirun's daemons, whose children need all that the job has on their nodes."""
    for field in ("cpus_per_task", "cpus_per_gpu", "memory", "gpus", "gpus_per_task", "tasks_per_gpu"):
        options.request.ClearField(field)
    options.step.MergeFrom(StepSpec(overlap=True, cpu_bind="none", gpu_bind="none"))


def _may_span_nodes(request: JobRequest) -> bool:
    return request.max_nodes != 1 and max(request.max_nodes, request.tasks, request.gpus.count) > 1


def _typed(options: JobOptions) -> set[str]:
    """The options that stand on the command line or in a directive, and not just in a variable."""
    return {use.option.name for use in options.uses if not use.variable}


def _displace_layout(request: JobRequest, typed: set[str]) -> None:
    if "--nodes" not in typed and 0 < request.tasks < request.min_nodes:
        request.min_nodes = request.max_nodes = request.tasks
    if "--ntasks" not in typed:
        if "--ntasks-per-gpu" in typed or ("--nodes" in typed and request.tasks_per_node):
            request.ClearField("tasks")
        return
    if "--ntasks-per-node" not in typed and request.tasks != request.min_nodes * request.tasks_per_node:
        request.ClearField("tasks_per_node")
    if "--ntasks-per-gpu" not in typed:
        request.ClearField("tasks_per_gpu")


def _displace_gpus(request: JobRequest, typed: set[str]) -> None:
    # The job's total need not be there on some of its nodes.
    if "--gpus" not in typed and typed & {*_GPU_COUNTS, "--nodes", "--ntasks"}:
        request.ClearField("gpus")
    if "--gpus-per-node" not in typed and typed & _GPU_COUNTS:
        request.ClearField("gpus_per_node")
    if "--gpus-per-task" not in typed and typed & {*_GPU_COUNTS, "--ntasks-per-gpu"}:
        request.ClearField("gpus_per_task")
