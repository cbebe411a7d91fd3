"""The variables that describe a job, and which of the submitter's variables a job gets.

What the scheduler set for one job or node must not be handed on as if the user had set it. Slurm's
own names are known. Any other that we set, such as TMPDIR, comes with a witness, STOKER_SET_TMPDIR,
and is ours for as long as the two are equal.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby

from stoker import hostlist
from stoker.errors import StokerError
from stoker.jobs import node_names, time_limit_at
from stoker.text import decode, encode, legible
from stoker_protos.job_pb2 import Distribution, GpuCount, Job, JobRequest

_WITNESS = "STOKER_SET_"

MEMORY_VARIABLES = frozenset({"SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"})
# True of one step, node or task only.
_STEP_VARIABLE = re.compile(
    r"""SLURM_(STEP_(ID|GPUS|NODELIST|NUM_NODES|NUM_TASKS|TASKS_PER_NODE)|STEPID|LAUNCH_NODE_IPADDR|SRUN_COMM_HOST
        |CPUS_ON_NODE|GPUS_ON_NODE|SHARDS_ON_NODE|JOB_GPUS|GTIDS|LOCALID|NODEID|PROCID|TASK_PID|UMASK)
    | SLURMD_NODENAME | PMI_(FD|JOBID|RANK|SIZE)""",
    re.VERBOSE,
)
_JOB_VARIABLE = re.compile(
    r"""SLURM_(JOB_\w+|JOBID|ARRAY_\w+|CLUSTER_NAME|SUBMIT_DIR|SUBMIT_HOST|RESTART_COUNT|NNODES|NODELIST|NPROCS|NTASKS
        |GPUS|\w+_PER_(NODE|TASK|CPU|GPU)|DISTRIBUTION|DIST_PLANESIZE|EXPORT_ENV|GPU_BIND|OPEN_MODE|OVERCOMMIT)
    | STOKER_MASTER_(ADDR|PORT)""",
    re.VERBOSE,
)
# An item of --export ends at a comma that no quotes enclose.
_EXPORT_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def as_entries(variables: Mapping[str, str]) -> list[bytes]:
    return [encode(f"{name}={value}") for name, value in variables.items()]


def from_entries(entries: Iterable[bytes]) -> dict[str, str]:
    parts = [entry.partition("=") for entry in map(decode, entries)]
    return {name: value for name, equals, value in parts if name and equals}


def witnessed(variables: Mapping[str, str]) -> dict[str, str]:
    """`variables`, marked as the scheduler's although a user could have set them."""
    return {**variables, **{_WITNESS + name: value for name, value in variables.items()}}


def without_step_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """What holds for the whole job: `environ` less what was set for one step or node of it."""
    variables = dict(environ)
    # Most names are the user's, and a glance at their beginning shows it.
    for name in [name for name in environ if name.startswith((_WITNESS, "SLURM", "PMI_"))]:
        if name.startswith(_WITNESS) and environ.get(marked := name.removeprefix(_WITNESS)) == environ[name]:
            variables.pop(marked, None)
        if name.startswith(_WITNESS) or _STEP_VARIABLE.fullmatch(name):
            variables.pop(name, None)
    return variables


def without_scheduler_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The user's own variables, inside a job or not. Outside one, even SLURM_NTASKS is the user's."""
    variables = without_step_variables(environ)
    if "SLURM_JOB_ID" not in environ and "SLURM_JOBID" not in environ:
        return variables
    return {name: value for name, value in variables.items() if not _JOB_VARIABLE.fullmatch(name)}


def exported(environ: Mapping[str, str], export_text: str, command: str) -> tuple[list[bytes], bool]:
    """The entries that --export lets through, and whether they are laid over the user's login variables."""
    starts_step = command == "srun"
    own = dict(environ) if starts_step else without_scheduler_variables(environ)
    keywords, named = _parse_export(export_text or "ALL", environ)

    if "ALL" not in keywords:
        chosen = {name: value for name, value in own.items() if name.startswith(("SLURM", "STOKER_"))} | named
    else:
        # Slurm's two commands disagree on who wins when the caller has the variable too.
        chosen = named | own if starts_step else own | named
    if export_text and command == "sbatch":
        chosen["SLURM_EXPORT_ENV"] = export_text
    return as_entries(chosen), not starts_step and keywords <= {"NONE"}


def _parse_export(text: str, environ: Mapping[str, str]) -> tuple[set[str], dict[str, str]]:
    keywords, named = set(), {}
    for item in _EXPORT_ITEM.findall(text):
        if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"":
            item = item[1:-1]
        name, equals, value = item.partition("=")
        if not name:
            raise StokerError(f"Invalid --export specification: {legible(item[:80])} has no name; use NAME=VALUE")
        if equals:
            named[name] = value
        elif name.upper() in ("ALL", "NONE", "NIL"):
            keywords.add(name.upper())
        elif name in environ:
            named[name] = environ[name]
    return keywords, named


def job_variables(job: Job, cluster_name: str) -> dict[str, str]:
    """What every process of a job that has started is told, on any node or none."""
    return identity_variables(job, cluster_name) | allocation_variables(job)


def identity_variables(job: Job, cluster_name: str) -> dict[str, str]:
    """Which job this is, and whose."""
    request = job.request
    variables = _present(
        SLURM_CLUSTER_NAME=cluster_name,
        SLURM_JOB_ID=job.id,
        SLURM_JOBID=job.id,
        SLURM_JOB_NAME=decode(request.name),
        SLURM_JOB_USER=job.user.name,
        SLURM_JOB_UID=str(job.user.uid),
        SLURM_JOB_GID=str(job.user.gid),
        SLURM_JOB_ACCOUNT=request.account,
        SLURM_JOB_QOS=request.qos,
        SLURM_JOB_PARTITION=job.partition,
        SLURM_JOB_RESERVATION=request.reservation,
        SLURM_JOB_DEPENDENCY=request.dependency,
        SLURM_JOB_LICENSES=request.licenses,
        SLURM_JOB_START_TIME=int(job.started_at),
        # Slurm, too, plans a year for a job with no limit.
        SLURM_JOB_END_TIME=int(time_limit_at(job) or job.started_at + 365 * 24 * 3600),
        SLURM_RESTART_COUNT=job.attempt,
        SLURM_SUBMIT_DIR=decode(job.submit_directory),
        SLURM_SUBMIT_HOST=job.submit_host,
    )
    if job.array.job_id:
        variables |= {
            "SLURM_ARRAY_JOB_ID": str(job.array.job_id),
            "SLURM_ARRAY_TASK_ID": str(job.array.task_id),
            "SLURM_ARRAY_TASK_COUNT": str(job.array.count),
            "SLURM_ARRAY_TASK_MIN": str(job.array.min),
            "SLURM_ARRAY_TASK_MAX": str(job.array.max),
            "SLURM_ARRAY_TASK_STEP": str(job.array.step or 1),
        }
    nodes = hostlist.fold(node_names(job))
    return variables | _present(
        SLURM_JOB_NODELIST=nodes,
        SLURM_NODELIST=nodes,
        SLURM_JOB_NUM_NODES=len(job.allocation),
        SLURM_JOB_CPUS_PER_NODE=per_node(len(share.cpus) for share in job.allocation),
        STOKER_MASTER_ADDR=job.master_address,
        STOKER_MASTER_PORT=job.master_port,
    )


def allocation_variables(job: Job) -> dict[str, str]:
    """What the job asked for, which is also what an srun inside it starts from."""
    request = job.request
    if request.tasks or request.tasks_per_node or request.tasks_per_gpu:
        layout = [share.tasks for share in job.allocation]
        tasks = sum(layout)
    else:
        # Without a count it is how many would fit, which mpirun takes for the node's slots.
        layout = [max(share.tasks, len(share.cpus) // (request.cpus_per_task or 1)) for share in job.allocation]
        tasks = 0
    variables = _present(
        SLURM_NNODES=len(job.allocation),
        SLURM_NTASKS=tasks,
        SLURM_NPROCS=tasks,
        SLURM_TASKS_PER_NODE=per_node(layout),
        SLURM_MEM_PER_CPU=0 if request.WhichOneof("memory") else job.default_memory_per_cpu_mb,
    )
    return variables | option_variables(request)


def option_variables(request: JobRequest) -> dict[str, str]:
    """The options of a job or step that are repeated in its environment, if they were given."""
    variables = _present(
        SLURM_NTASKS_PER_NODE=request.tasks_per_node,
        SLURM_NTASKS_PER_GPU=request.tasks_per_gpu,
        SLURM_CPUS_PER_TASK=request.cpus_per_task,
        SLURM_CPUS_PER_GPU=request.cpus_per_gpu,
        SLURM_MEM_PER_NODE=request.memory_per_node_mb,
        SLURM_MEM_PER_CPU=request.memory_per_cpu_mb,
        SLURM_MEM_PER_GPU=request.memory_per_gpu_mb,
        SLURM_GPUS=_gpu_count(request.gpus),
        SLURM_GPUS_PER_NODE=_gpu_count(request.gpus_per_node),
        SLURM_GPUS_PER_TASK=_gpu_count(request.gpus_per_task),
        SLURM_TRES_PER_TASK=_resources_per_task(request),
        SLURM_OVERCOMMIT=int(request.overcommit),
        SLURM_DIST_PLANESIZE=request.distribution.plane_size,
    )
    if request.HasField("distribution"):
        variables["SLURM_DISTRIBUTION"] = Distribution.Kind.Name(request.distribution.kind).lower()
    if request.HasField("append"):
        variables["SLURM_OPEN_MODE"] = "a" if request.append else "t"
    return variables


def per_node(counts: Iterable[int]) -> str:
    """A count for each node, in Slurm's short form: 2, 2, 2, 1 is "2(x3),1"."""
    runs = ((count, len(list(run))) for count, run in groupby(counts))
    return ",".join(f"{count}(x{length})" if length > 1 else str(count) for count, length in runs)


def _present(**values: str | int) -> dict[str, str]:
    return {name: str(value) for name, value in values.items() if value}


def _gpu_count(gpus: GpuCount) -> str:
    if not gpus.count:
        return ""
    return f"{gpus.type}:{gpus.count}" if gpus.type else str(gpus.count)


def _resources_per_task(request: JobRequest) -> str:
    gpus = request.gpus_per_task
    counts = {"cpu": request.cpus_per_task, f"gres/gpu:{gpus.type}" if gpus.type else "gres/gpu": gpus.count}
    return ",".join(f"{name}={count}" for name, count in counts.items() if count)
