"""The Key=Value records of `scontrol show`, as lists of lines, in Slurm's order."""

from collections.abc import Iterator, Mapping, Sequence

from stoker.jobs import BATCH_STEP, node_names
from stoker.nodes import host_and_port
from stoker.text import decode, defused
from stoker.times import format_clock
from stoker_cli.format import nodes
from stoker_cli.format.display import NULL, Display
from stoker_cli.format.jobs import JobView, StepView
from stoker_cli.format.pulls import describe_pulls
from stoker_cli.format.resources import (
    exit_code,
    gres,
    node_gres_in_use,
    node_list,
    numbers,
    share_gres,
    tres_counts,
    tres_requests,
    tres_text,
)
from stoker_protos.cluster_pb2 import License, Node, Partition, Reservation
from stoker_protos.job_pb2 import JobRequest, Volume


def render(record: Iterator[str], *, one_line: bool) -> str:
    lines = map(defused, record)
    return " ".join(map(str.strip, lines)) + "\n" if one_line else "\n   ".join(lines) + "\n\n"


def job(view: JobView, *, details: bool) -> Iterator[str]:
    yield from _job_standing(view, details)
    yield from _job_times(view)
    yield from _job_resources(view, details)
    yield from _job_program(view)


def _job_standing(view: JobView, details: bool) -> Iterator[str]:
    record, user, request = view.job, view.job.user, view.job.request
    array = f" ArrayJobId={record.array.job_id} ArrayTaskId={view.tasks}" if view.tasks else ""
    throttle = f" ArrayTaskThrottle={record.array.throttle}" if record.array.throttle else ""
    wckey = f" WCKey={request.wckey}" if request.wckey else ""
    yield f"JobId={record.id}{array}{throttle} JobName={view.name}"
    yield f"UserId={user.name}({user.uid}) GroupId={user.group}({user.gid}) MCS_label=N/A"
    yield f"Priority={record.priority} Nice={request.nice} Account={request.account or NULL} QOS={view.qos}{wckey}"
    yield f"JobState={view.state} Reason={view.reason.replace(' ', '_')} Dependency={view.dependency or NULL}"
    yield (
        f"Requeue={view.may_requeue:d} Restarts={record.attempt} BatchFlag={view.is_batch:d} Reboot=0 "
        f"ExitCode={exit_code(record.exit)}"
    )
    if details:
        yield f"DerivedExitCode={exit_code(record.derived_exit)}"


def _job_times(view: JobView) -> Iterator[str]:
    record, request, moment = view.job, view.job.request, view.display.moment
    yield (
        f"RunTime={format_clock(view.seconds)} TimeLimit={_minutes(record.time_limit_minutes, 'UNLIMITED')} "
        f"TimeMin={_minutes(request.min_time_minutes, 'N/A')}"
    )
    yield f"SubmitTime={moment(record.submitted_at)} EligibleTime={moment(view.eligible)}"
    yield f"AccrueTime={moment(view.eligible)}"
    yield f"StartTime={moment(view.start)} EndTime={moment(view.end)} Deadline={moment(request.deadline, 'N/A')}"
    before_suspension = view.seconds if record.suspended_at else 0
    yield f"SuspendTime={moment(record.suspended_at, 'None')} SecsPreSuspend={before_suspension}"


def _job_resources(view: JobView, details: bool) -> Iterator[str]:
    record, request, totals, display = view.job, view.job.request, view.totals, view.display
    yield f"Partition={view.partition} AllocNode:Sid={record.submit_host}:0"
    yield f"ReqNodeList={request.nodelist or NULL} ExcNodeList={request.exclude or NULL}"
    yield f"NodeList={node_list(node_names(record))}"
    if view.batch_host:
        yield f"BatchHost={view.batch_host}"
    most_nodes = f"-{request.max_nodes}" if request.max_nodes and not view.shares else ""
    yield (
        f"NumNodes={totals.nodes}{most_nodes} NumCPUs={totals.cpus} NumTasks={totals.tasks} "
        f"CPUs/Task={request.cpus_per_task or 1} ReqB:S:C:T=0:0:*:*"
    )
    yield f"ReqTRES={tres_text(view.wanted_tres.items(), display)}"
    yield f"AllocTRES={tres_text(view.allocated_tres.items(), display) or NULL}"
    yield f"Socks/Node=* NtasksPerN:B:S:C={request.tasks_per_node}:0:*:* CoreSpec=*"
    if details and view.shares:
        yield f"JOB_GRES={gres(gpu for share in view.shares for gpu in share.gpus) or NULL}"
        for share in view.shares:
            yield f"  Nodes={share.node} CPU_IDs={numbers(share.cpus)} Mem={share.memory_mb} GRES={share_gres(share)}"
    memory = f"MinMemory{'CPU' if view.memory_per_cpu_mb else 'Node'}={display.memory(view.min_memory_mb)}"
    yield f"MinCPUsNode={view.min_cpus} {memory} MinTmpDiskNode=0"
    yield f"Features={request.constraint or NULL} DelayBoot=00:00:00"
    yield from _optional({"Reservation": request.reservation})
    yield f"OverSubscribe={view.oversubscribe} Contiguous=0 Licenses={request.licenses or NULL} Network={NULL}"


def _job_program(view: JobView) -> Iterator[str]:
    record, request = view.job, view.job.request
    yield f"Command={decode(record.command) or NULL}"
    yield f"SubmitLine={decode(record.submit_line) or NULL}"
    yield f"WorkDir={view.directory}"
    yield from _optional({"SystemComment": record.explanation, "Comment": view.comment})
    if view.is_batch:
        stdin, stdout, stderr = view.streams(expand=True)
        yield from (f"StdErr={stderr}", f"StdIn={stdin}", f"StdOut={stdout}")
    yield from _optional(tres_requests(request))
    if request.mail_types:
        yield f"MailUser={request.mail_user or record.user.name} MailType={','.join(request.mail_types)}"
    yield from _container(view.container, request)
    yield from _optional({"Volumes": ",".join(map(_volume, record.volumes or request.volumes))})
    yield from _optional({"Pulling": describe_pulls(record.pulls)})
    yield from _optional({"RetainedUntil": view.display.moment(record.retained_until, "")})
    if view.kept_gpus:
        yield f"RetainedGRES={gres(gpu for share in view.shares for gpu in share.gpus)}"


def _container(container: str, request: JobRequest) -> Iterator[str]:
    mounts = (
        ":".join(filter(None, (decode(mount.source), decode(mount.target), "+".join(mount.flags))))
        for mount in request.container_mounts
    )
    return _optional(
        {
            "Container": container,
            "ContainerName": request.container_name,
            "ContainerMounts": ",".join(mounts),
            "ContainerWorkDir": decode(request.container_workdir),
        }
    )


def _volume(volume: Volume) -> str:
    return f"{volume.source}:{decode(volume.target)}{':ro' if volume.read_only else ''}"


def step(view: StepView) -> Iterator[str]:
    totals, request = view.totals, view.step.request
    yield (
        f"StepId={view.label} UserId={view.job.user.uid} StartTime={view.display.moment(view.step.started_at)} "
        f"TimeLimit={_minutes(request.time_limit_minutes, 'UNLIMITED')}"
    )
    yield f"State={view.state} Partition={view.job.partition} NodeList={view.nodes}"
    yield f"Nodes={totals.nodes} CPUs={totals.cpus} Tasks={totals.tasks} Name={view.name} Network={NULL}"
    yield f"TRES={tres_text(sorted(view.allocated_tres.items()), view.display)}"
    yield f"ResvPorts={NULL}"
    yield "CPUFreqReq=Default" + ("" if view.step.id == BATCH_STEP else f" Dist={view.distribution}")
    yield from _optional(tres_requests(request))
    yield from _container(view.container, request)


def node(record: Node, display: Display, *, details: bool) -> Iterator[str]:
    inventory, (host, port) = record.inventory, host_and_port(record)
    architecture = f" Arch={inventory.architecture}" if inventory.architecture else ""
    load, free = (f"{inventory.load:.2f}", inventory.free_memory_mb) if record.responding else ("N/A", "N/A")
    yield f"NodeName={record.name}{architecture} CoresPerSocket=1"
    yield f"CPUAlloc={record.allocated_cpus} CPUEfctv={record.cpus} CPUTot={record.cpus} CPULoad={load}"
    yield f"AvailableFeatures={','.join(record.features) or NULL}"
    yield f"ActiveFeatures={','.join(record.active_features) or NULL}"
    yield f"Gres={gres(record.gpus) or NULL}"
    if details:
        yield from ("GresDrain=N/A", f"GresUsed={node_gres_in_use(record) or NULL}")
    yield f"NodeAddr={host} NodeHostName={nodes.hostname(record)} Port={port} Version={record.version or 'N/A'}"
    yield from _optional({"OS": inventory.operating_system})
    yield (
        f"RealMemory={record.memory_mb} AllocMem={record.allocated_memory_mb} FreeMem={free} "
        f"Sockets={record.cpus} Boards=1"
    )
    yield (
        f"State={'+'.join(nodes.state_flags(record))} ThreadsPerCore=1 TmpDisk=0 Weight={record.weight} "
        f"Owner={record.owner or 'N/A'} MCS_label=N/A"
    )
    yield from _optional({"Partitions": ",".join(record.partitions)})
    booted, connected = (display.moment(at, "None") for at in (inventory.booted_at, record.connected_at))
    yield f"BootTime={booted} SlurmdStartTime={connected}"
    yield f"CfgTRES={tres_text(nodes.configured_tres(record).items(), display)}"
    yield f"AllocTRES={tres_text(nodes.allocated_tres(record).items(), display)}"
    yield "CurrentWatts=0 AveWatts=0"
    if record.reason:
        yield f"Reason={record.reason} [{nodes.reason_user(record)}@{display.moment(record.reason_at)}]"
    yield from _optional({"Comment": record.comment, "ReservationName": record.reservation})


def partition(record: Partition, members: Sequence[Node], display: Display) -> Iterator[str]:
    totals, memory, gpus = nodes.capacity(members), record.default_memory_per_cpu_mb, record.default_gpus_per_node
    yield f"PartitionName={record.name}"
    yield "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL"
    yield f"AllocNodes=ALL Default={'YES' if record.is_default else 'NO'} QoS=N/A"
    yield (
        f"DefaultTime={_minutes(record.default_time_minutes, 'NONE')} "
        f"DisableRootJobs=NO ExclusiveUser=NO GraceTime={record.grace_seconds} Hidden=NO"
    )
    yield (
        f"MaxNodes={record.max_nodes or 'UNLIMITED'} MaxTime={_minutes(record.max_time_minutes, 'UNLIMITED')} "
        "MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED"
    )
    yield f"Nodes={node_list(record.nodes) or NULL}"
    yield f"PriorityJobFactor=1 PriorityTier={record.priority_tier} RootOnly=NO ReqResv=NO OverSubscribe=NO"
    yield f"OverTimeLimit=NONE PreemptMode={record.preempt_mode}"
    yield (
        f"State={Partition.Availability.Name(record.availability)} TotalCPUs={totals.cpus} "
        f"TotalNodes={len(record.nodes)} SelectTypeParameters=NONE"
    )
    yield f"JobDefaults={f'DefGPUsPerNode={gpus}' if gpus else NULL}"
    yield f"{f'DefMemPerCPU={memory}' if memory else 'DefMemPerNode=UNLIMITED'} MaxMemPerNode=UNLIMITED"
    yield f"TRES={tres_text(tres_counts(totals, billed=True).items(), display) or NULL}"
    most_retained = format_clock(record.max_retain_seconds) if record.HasField("max_retain_seconds") else ""
    yield from _optional({"Volumes": ",".join(map(_volume, record.volumes)), "MaxRetain": most_retained})


def reservation(record: Reservation, members: Sequence[Node], display: Display) -> Iterator[str]:
    cpus = nodes.capacity(members).cpus
    yield (
        f"ReservationName={record.name} StartTime={display.moment(record.starts_at)} "
        f"EndTime={display.moment(record.ends_at)} Duration={format_clock(round(record.ends_at - record.starts_at))}"
    )
    yield (
        f"Nodes={node_list(record.nodes)} NodeCnt={len(record.nodes)} CoreCnt={cpus} Features={NULL} "
        f"PartitionName={record.partition or NULL} Flags={','.join(record.flags)}"
    )
    yield f"TRES=cpu={cpus}"
    yield (
        f"Users={','.join(record.users) or NULL} Groups={NULL} Accounts={','.join(record.accounts) or NULL} "
        f"Licenses={NULL} State={nodes.reservation_state(record, display.now)} BurstBuffer={NULL}"
    )
    yield f"MaxStartDelay={NULL}"


def license(record: License) -> Iterator[str]:
    yield f"LicenseName={record.name}"
    yield f" Total={record.total} Used={record.used} Free={max(0, record.total - record.used)} Reserved=0 Remote=no"


def _minutes(minutes: int, none: str) -> str:
    return format_clock(60 * minutes) if minutes else none


def _optional(values: Mapping[str, str]) -> Iterator[str]:
    return (f"{key}={value}" for key, value in values.items() if value)
