"""The whole environment of each process that a node starts for a job."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pwd import struct_passwd

from stoker import hostlist
from stoker.binding import (
    Binding,
    Processor,
    gpu_binding,
    gpu_indices,
    gpu_variables,
    parse_cpu_bind,
    processors_of,
    task_gpus,
    task_processors,
)
from stoker.environment import (
    MEMORY_VARIABLES,
    allocation_variables,
    from_entries,
    identity_variables,
    option_variables,
    per_node,
    without_scheduler_variables,
    without_step_variables,
    witnessed,
)
from stoker.layout import DIRECTORY_VARIABLE, Layout
from stoker.patterns import batch_streams
from stoker.text import decode, encode
from stoker_agent.core import rendezvous
from stoker_protos.job_pb2 import Exit, Inheritance, Job, Share, Step

CHECKPOINT_VARIABLE = "STOKER_CHECKPOINT_DIR"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# How long a job's commands wait for a daemon that is away. An outage of a night must not fail the script's next srun.
PATIENCE_SECONDS = 24 * 3600
# Linux allows a variable 128 KiB, with its name.
_MAX_VALUE_BYTES = 127 << 10

# These describe the job in a script, and the step in a task.
_SIZES = {
    "SLURM_NNODES": "SLURM_STEP_NUM_NODES",
    "SLURM_NTASKS": "SLURM_STEP_NUM_TASKS",
    "SLURM_NPROCS": "SLURM_STEP_NUM_TASKS",
    "SLURM_TASKS_PER_NODE": "SLURM_STEP_TASKS_PER_NODE",
}


@dataclass(frozen=True)
class NodeFacts:
    """What only the node knows of one job."""

    name: str
    cluster_name: str
    layout: Layout
    # The job's private TMPDIR.
    scratch: str
    account: struct_passwd
    # The job can open no GPU but its own.
    gpus_confined: bool
    topology: Sequence[Processor]


@dataclass(frozen=True)
class TaskSetting:
    rank: int
    environment: dict[str, str]
    # Empty if the task is not bound.
    processors: list[int]
    # Whole lines about its binding, for its stderr.
    notice: str


def batch_environment(job: Job, inheritance: Inheritance, facts: NodeFacts) -> dict[str, str]:
    script = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_GTIDS": "0"}
    batch = {"ENVIRONMENT": "BATCH", "HOSTNAME": facts.name}
    variables = _job_environment(job, _inherited(inheritance, facts), facts, _job_gpus(job, facts))
    return rendezvous.for_script(job) | variables | script | batch


def shell_environment(
    job: Job, inheritance: Inheritance, facts: NodeFacts, overlay: Iterable[bytes], *, holds_gpus: bool
) -> dict[str, str]:
    """For a shell in a running or retained job. It is no task, so it has no rank."""
    gpus = _job_gpus(job, facts) if holds_gpus else []
    inherited = _login_variables(facts.account) | _inherited(inheritance, facts)
    return _job_environment(job, inherited, facts, gpus) | from_entries(overlay)


def task_settings(job: Job, step: Step, inheritance: Inheritance, facts: NodeFacts) -> list[TaskSetting]:
    """How each of the step's tasks on this node starts, by local id."""
    position = _position(step.layout, facts)
    share = step.layout[position]
    common = _step_environment(job, step, inheritance, facts)
    held = processors_of(share, facts.topology)
    by_cpu, by_gpu = parse_cpu_bind(step.spec.cpu_bind), gpu_binding(step.spec.gpu_bind, step.request)
    cpus_per_task = step.request.cpus_per_task or job.request.cpus_per_task or 1

    settings = []
    for local_id, rank in enumerate(share.ranks):
        task = f"task {rank} on {facts.name}"
        picked = task_processors(by_cpu, held, local_id, cpus_per_task)
        processors, cpu_notice = _settle("CPU", task, by_cpu, picked, sorted({processor.id for processor in held}))
        gpus, gpu_notice = _settle("GPU", task, by_gpu, task_gpus(by_gpu, share, local_id), gpu_indices(share))
        own = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(local_id)}
        own |= rendezvous.for_task(job, step, position, local_id, common)
        if step.spec.pmi:
            own["PMI_RANK"] = str(rank)
        environment = common | own | _gpu_variables("SLURM_STEP_GPUS", gpus, job, facts)
        bound = by_cpu.kind not in ("", "none")
        settings.append(TaskSetting(rank, environment, processors if bound else [], cpu_notice + gpu_notice))
    return settings


def checkpoint_directory(job: Job, inheritance: Inheritance) -> str:
    """Empty for a job that has none. The user's own choice may be relative to the job's directory."""
    if not job.checkpoint_directory:
        return ""
    chosen = from_entries(inheritance.environment).get(CHECKPOINT_VARIABLE) or decode(job.checkpoint_directory)
    return posixpath.normpath(posixpath.join(decode(job.request.directory), chosen))


def prolog_environment(job: Job, facts: NodeFacts) -> dict[str, str]:
    return _hook_environment(job, facts, "prolog_slurmd")


def epilog_environment(job: Job, facts: NodeFacts, exit: Exit) -> dict[str, str]:
    return _hook_environment(job, facts, "epilog_slurmd") | {
        "SLURM_JOB_EXIT_CODE": str(exit.signal or exit.code << 8),
        "SLURM_JOB_EXIT_CODE2": f"{exit.code}:{exit.signal}",
    }


def _hook_environment(job: Job, facts: NodeFacts, context: str) -> dict[str, str]:
    """A hook runs with the agent's rights and outside the job's cgroup, so it inherits nothing from the user."""
    streams = zip(("STDIN", "STDOUT", "STDERR"), batch_streams(job), strict=True) if job.kind == Job.BATCH else ()
    variables = {
        **identity_variables(job, facts.cluster_name),
        **{f"SLURM_JOB_{name}": decode(path) for name, path in streams},
        **_account_variables(facts.account),
        **gpu_variables("SLURM_JOB_GPUS", _job_gpus(job, facts), _job_share(job, facts), confined=False),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "PATH": f"{facts.layout.bin}:{SYSTEM_PATH}",
        DIRECTORY_VARIABLE: str(facts.layout.root),
        "SLURMD_NODENAME": facts.name,
        "SLURM_SCRIPT_CONTEXT": context,
        "SLURM_UID": str(facts.account.pw_uid),
        "SLURM_JOB_RESTART_COUNT": str(job.attempt),
        "SLURM_JOB_COMMENT": decode(job.request.comment),
        "SLURM_JOB_CONSTRAINTS": job.request.constraint,
        "SLURM_JOB_WORK_DIR": decode(job.request.directory),
    }
    return {name: _passable(value) for name, value in variables.items()}


def _passable(value: str) -> str:
    """What exec takes. A hook that cannot start drains its node, and no text of a user's may do that."""
    return decode(encode(value.replace("\0", ""))[:_MAX_VALUE_BYTES])


def _job_environment(job: Job, inherited: Mapping[str, str], facts: NodeFacts, gpus: list[int]) -> dict[str, str]:
    variables = (
        without_scheduler_variables(inherited) | identity_variables(job, facts.cluster_name) | allocation_variables(job)
    )
    return (
        variables
        | _node_variables(variables, job, job.allocation, len(gpus), facts)
        | _gpu_variables("SLURM_JOB_GPUS", gpus, job, facts)
    )


def _step_environment(job: Job, step: Step, inheritance: Inheritance, facts: NodeFacts) -> dict[str, str]:
    share = step.layout[_position(step.layout, facts)]
    variables = _carried_into_step(job, _inherited(inheritance, facts), facts)
    if step.request.WhichOneof("memory"):
        # An srun inside the step would refuse two forms at once.
        variables = {name: value for name, value in variables.items() if name not in MEMORY_VARIABLES}
    own = _layout_variables(step)
    sizes = {name: own[source] for name, source in _SIZES.items()}
    variables = sizes | variables if step.spec.keep_counts else variables | sizes
    variables |= (
        own | option_variables(step.request) | _node_variables(variables, job, step.layout, len(share.gpus), facts)
    )
    variables |= {"SLURM_GTIDS": ",".join(map(str, share.ranks)), "SLURM_UMASK": f"{inheritance.umask:04o}"}
    # In Slurm these are srun's address. Scripts use them as that of rank 0, which in a batch job it is.
    variables |= dict.fromkeys(("SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"), job.master_address)
    if job.kind == Job.BATCH and (gpus := _job_gpus(job, facts)):
        variables["SLURM_JOB_GPUS"] = ",".join(map(str, gpus))
    if step.spec.pmi:
        variables |= {"PMI_SIZE": own["SLURM_STEP_NUM_TASKS"], "PMI_JOBID": f"{job.id}.{step.id}"}
    return variables


def _layout_variables(step: Step) -> dict[str, str]:
    return {
        "SLURM_STEP_ID": str(step.id),
        "SLURM_STEPID": str(step.id),
        "SLURM_STEP_NODELIST": hostlist.fold([share.node for share in step.layout]),
        "SLURM_STEP_NUM_NODES": str(len(step.layout)),
        "SLURM_STEP_NUM_TASKS": str(sum(len(share.ranks) for share in step.layout)),
        "SLURM_STEP_TASKS_PER_NODE": per_node(len(share.ranks) for share in step.layout),
    }


def _carried_into_step(job: Job, inherited: Mapping[str, str], facts: NodeFacts) -> dict[str, str]:
    """srun's variables, with those that name the job. What a script changed or unset of the others stays so."""
    identity = identity_variables(job, facts.cluster_name)
    if inherited.get("SLURM_JOB_ID", identity["SLURM_JOB_ID"]) != identity["SLURM_JOB_ID"]:
        inherited = without_scheduler_variables(inherited)
    elif "SLURM_JOB_NAME" in inherited:
        # Lightning tells an interactive job by its name, and its users change that for a step.
        identity["SLURM_JOB_NAME"] = inherited["SLURM_JOB_NAME"]
    asked = allocation_variables(job) if job.kind == Job.SINGLE_STEP else {}
    return without_step_variables(inherited) | identity | asked


def _node_variables(
    given: Mapping[str, str], job: Job, shares: Sequence[Share], gpus: int, facts: NodeFacts
) -> dict[str, str]:
    position = _position(shares, facts)
    defaults = {"TMPDIR": facts.scratch, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    if job.checkpoint_directory:
        defaults[CHECKPOINT_VARIABLE] = decode(job.checkpoint_directory)
    commands, path = str(facts.layout.bin), given.get("PATH") or SYSTEM_PATH
    return {
        **_account_variables(facts.account),
        **witnessed({name: value for name, value in defaults.items() if not given.get(name)}),
        **witnessed({"STOKER_PATIENCE": str(PATIENCE_SECONDS)}),
        **({"SLURM_GPUS_ON_NODE": str(gpus)} if gpus else {}),
        "PATH": path if commands in path.split(":") else f"{commands}:{path}",
        DIRECTORY_VARIABLE: str(facts.layout.root),
        "SLURMD_NODENAME": facts.name,
        "SLURM_NODEID": str(position),
        "SLURM_CPUS_ON_NODE": str(len(shares[position].cpus)),
    }


def _gpu_variables(name: str, gpus: Sequence[int], job: Job, facts: NodeFacts) -> dict[str, str]:
    variables = gpu_variables(name, gpus, _job_share(job, facts), confined=facts.gpus_confined)
    return variables | witnessed({"CUDA_VISIBLE_DEVICES": variables["CUDA_VISIBLE_DEVICES"]})


def _settle(device: str, task: str, binding: Binding, picked: list[int], held: list[int]) -> tuple[list[int], str]:
    """The devices that a task gets, and what it is told. A list that picks none of the step's leaves it all of them."""
    missed = bool(held) and not picked
    if not missed and not binding.verbose:
        return picked, ""
    devices = picked or held
    cause = f"{binding.kind} names none of the step's {device}s, so " if missed else ""
    outcome = f"{device} {','.join(map(str, devices))}" if devices else f"no {device}"
    return devices, f"{device.lower()}-bind: {cause}{task} uses {outcome}\n"


def _inherited(inheritance: Inheritance, facts: NodeFacts) -> dict[str, str]:
    login = _login_variables(facts.account) if inheritance.login_defaults else {}
    return login | from_entries(inheritance.environment)


def _login_variables(account: struct_passwd) -> dict[str, str]:
    name = account.pw_name
    return {"HOME": account.pw_dir, "USER": name, "LOGNAME": name, "SHELL": account.pw_shell or "/bin/sh"}


def _account_variables(account: struct_passwd) -> dict[str, str]:
    """The numbers in the job's record are those of the submitter's machine, and may differ here."""
    return {"SLURM_JOB_UID": str(account.pw_uid), "SLURM_JOB_GID": str(account.pw_gid)}


def _job_gpus(job: Job, facts: NodeFacts) -> list[int]:
    return gpu_indices(_job_share(job, facts))


def _job_share(job: Job, facts: NodeFacts) -> Share:
    return job.allocation[_position(job.allocation, facts)]


def _position(shares: Sequence[Share], facts: NodeFacts) -> int:
    return next(position for position, share in enumerate(shares) if share.node == facts.name)
