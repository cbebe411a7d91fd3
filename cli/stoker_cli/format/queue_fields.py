"""The fields of squeue, for jobs and for steps."""

import math
from collections.abc import Callable

from stoker import hostlist
from stoker.states import STATE_CODES
from stoker.text import decode
from stoker.times import format_duration
from stoker_cli.format.display import NULL
from stoker_cli.format.jobs import JobView, StepView
from stoker_cli.format.resources import exit_code, node_list, tres_requests, tres_text
from stoker_cli.format.specs import Catalogue
from stoker_cli.format.table import Field, Row, constant

_HIGHEST_PRIORITY = 2**32 - 1
_NO_TIME = format_duration(0)


def _moment(names: str, letter: str, header: str, at: Callable[[JobView], float]) -> Field[JobView]:
    """Times that are not known sort last."""
    return Field(names, letter, header, lambda row: row.display.moment(at(row), "N/A"), lambda row: at(row) or math.inf)


def _duration(names: str, letter: str, header: str, seconds: Callable[[JobView], float]) -> Field[JobView]:
    return Field(names, letter, header, lambda row: _duration_text(seconds(row)), seconds, long_values=True)


def _text(names: str, letter: str, header: str, text: Callable[[JobView], str]) -> Field[JobView]:
    return Field(names, letter, header, lambda row: text(row) or NULL)


def _uncut(names: str, letter: str, header: str, hosts: Callable[[Row], str]) -> Field[Row]:
    def order(row: Row) -> object:
        return hostlist.sort_key(hosts(row).replace("[", ""))

    return Field(names, letter, header, hosts, order, long_values=True, long_header=True)


def _tres(names: str, letter: str, header: str, key: str) -> Field[JobView]:
    return Field(names, letter, header, lambda row: tres_requests(row.job.request)[key] or "N/A")


def _stream(name: str, position: int) -> Field[JobView]:
    return Field(name, "", name.upper(), lambda row: row.streams(expand=row.display.expand_patterns)[position] or "N/A")


def _step_tres(names: str, letter: str, header: str, key: str) -> Field[StepView]:
    return Field(names, letter, header, lambda row: tres_requests(row.step.request)[key] or NULL)


def _duration_text(seconds: float) -> str:
    return "UNLIMITED" if seconds == math.inf else format_duration(seconds)


def _limit(minutes: int) -> float:
    return 60 * minutes or math.inf


def _end_time(row: JobView) -> str:
    return row.display.moment(row.end, "NONE" if row.job.started_at else "N/A")


def _time_used(row: JobView) -> str:
    """Most of a long queue has not started."""
    return format_duration(row.seconds) if row.job.started_at else _NO_TIME


def _pending_seconds(row: JobView) -> int:
    return int((row.job.started_at or row.job.ended_at or row.display.now) - row.job.submitted_at)


_JOB_FIELDS: list[Field[JobView]] = [
    Field("JobArrayID", "i", "JOBID", lambda row: row.label, lambda row: row.order),
    Field("JobID", "A", "JOBID", lambda row: row.job.id),
    Field("ArrayJobID", "F", "ARRAY_JOB_ID", lambda row: row.array_id),
    Field("ArrayTaskID", "K", "ARRAY_TASK_ID", lambda row: row.tasks or "N/A", lambda row: row.order[1]),
    Field("Name", "j", "NAME", lambda row: row.name),
    Field("UserName", "u", "USER", lambda row: row.job.user.name),
    Field("UserID", "U", "UID", lambda row: row.job.user.uid),
    Field("GroupName", "g", "GROUP", lambda row: row.job.user.group),
    Field("GroupID", "G", "GROUP", lambda row: row.job.user.gid),
    Field("Cluster", "", "CLUSTER", lambda row: row.display.cluster),
    Field("Partition", "P", "PARTITION", lambda row: row.partition),
    Field("QOS", "q", "QOS", lambda row: row.qos),
    _text("Account", "a", "ACCOUNT", lambda row: row.job.request.account),
    _text("WCKey", "w", "WCKEY", lambda row: row.job.request.wckey),
    _text("Comment", "k", "COMMENT", lambda row: row.comment),
    _text("system_comment", "", "SYSTEM_COMMENT", lambda row: row.job.explanation),
    _text("Command", "o", "COMMAND", lambda row: decode(row.job.command)),
    Field("WorkDir", "Z", "WORK_DIR", lambda row: row.directory),
    _stream("StdIn", 0),
    _stream("StdOut", 1),
    _stream("StdErr", 2),
    Field("AllocNodes", "", "ALLOC_NODES", lambda row: row.job.submit_host),
    Field("BatchFlag", "", "BATCH_FLAG", lambda row: int(row.is_batch)),
    # Where it stands.
    Field("State", "T", "STATE", lambda row: row.state),
    Field("StateCompact", "t", "ST", lambda row: STATE_CODES[row.state]),
    Field("Reason", "r", "REASON", lambda row: row.reason),
    _uncut("ReasonList", "R", "NODELIST(REASON)", lambda row: row.nodes_or_reason),
    _uncut("NodeList", "N", "NODELIST", lambda row: node_list(row.present_nodes)),
    Field(
        "BatchHost",
        "B",
        "EXEC_HOST",
        lambda row: row.batch_host or "n/a",
        lambda row: hostlist.sort_key(row.batch_host),
    ),
    Field(
        "Priority",
        "p",
        "PRIORITY",
        lambda row: f"{row.job.priority / _HIGHEST_PRIORITY:.14f}",
        lambda row: row.job.priority,
    ),
    Field("PriorityLong", "Q", "PRIORITY", lambda row: row.job.priority),
    Field("Nice", "y", "NICE", lambda row: row.job.request.nice),
    _text("Dependency", "E", "DEPENDENCY", lambda row: row.dependency),
    Field("Requeue", "", "REQUEUE", lambda row: int(row.may_requeue)),
    Field("RestartCnt", "", "RESTART_COUNT", lambda row: row.job.attempt),
    Field("exit_code", "", "EXIT_CODE", lambda row: exit_code(row.job.exit)),
    Field("DerivedEC", "", "DERIVED_EC", lambda row: exit_code(row.job.derived_exit)),
    # Times.
    _moment("SubmitTime", "V", "SUBMIT_TIME", lambda row: row.job.submitted_at),
    _moment("EligibleTime", "", "ELIGIBLE_TIME", lambda row: row.eligible),
    _moment("AccrueTime", "", "ACCRUE_TIME", lambda row: row.eligible),
    _moment("StartTime", "S", "START_TIME", lambda row: row.start),
    _moment("Deadline", "", "DEADLINE", lambda row: row.job.request.deadline),
    Field("EndTime", "e", "END_TIME", _end_time, lambda row: row.end or math.inf),
    Field("PendingTime", "", "PENDING_TIME", _pending_seconds),
    Field("TimeUsed", "M", "TIME", _time_used, lambda row: row.seconds, long_values=True),
    _duration("TimeLimit", "l", "TIME_LIMIT", lambda row: _limit(row.job.time_limit_minutes)),
    _duration("TimeLeft", "L", "TIME_LEFT", lambda row: max(0, _limit(row.job.time_limit_minutes) - row.seconds)),
    _duration("MinTime", "", "TIME_MIN", lambda row: 60 * row.job.request.min_time_minutes),
    # Resources.
    Field("NumNodes", "D", "NODES", lambda row: row.node_count),
    Field("MaxNodes", "", "MAX_NODES", lambda row: row.job.request.max_nodes or row.node_count),
    Field("NumCPUs", "C", "CPUS", lambda row: row.totals.cpus),
    Field("MaxCPUs", "", "MAX_CPUS", lambda row: row.totals.cpus),
    Field("MinCPUs", "c", "MIN_CPUS", lambda row: row.min_cpus),
    Field("NumTasks", "", "TASKS", lambda row: row.totals.tasks),
    Field("NTPerNode", "", "NTASKS_PER_NODE", lambda row: row.job.request.tasks_per_node),
    Field("cpus-per-task", "", "CPUS_PER_TASK", lambda row: row.job.request.cpus_per_task or 1),
    Field(
        "MinMemory", "m", "MIN_MEMORY", lambda row: row.display.memory(row.min_memory_mb), lambda row: row.min_memory_mb
    ),
    Field("OverSubscribe", "h", "OVER_SUBSCRIBE", lambda row: row.oversubscribe),
    Field("ReqNodes", "n", "REQ_NODES", lambda row: row.job.request.nodelist),
    Field("ExcNodes", "x", "EXC_NODES", lambda row: row.job.request.exclude),
    _text("Feature", "f", "FEATURES", lambda row: row.job.request.constraint),
    _text("Licenses", "W", "LICENSES", lambda row: row.job.request.licenses),
    _text("Reservation", "v", "RESERVATION", lambda row: row.job.request.reservation),
    Field(
        "tres-alloc tres",
        "",
        "TRES_ALLOC",
        lambda row: tres_text((row.allocated_tres or row.wanted_tres).items(), row.display),
    ),
    _tres("tres-per-node gres", "b", "TRES_PER_NODE", "TresPerNode"),
    _tres("tres-per-job", "", "TRES_PER_JOB", "TresPerJob"),
    _tres("tres-per-task", "", "TRES_PER_TASK", "TresPerTask"),
    _tres("cpus-per-tres", "", "CPUS_PER_TRES", "CpusPerTres"),
    _tres("mem-per-tres", "", "MEM_PER_TRES", "MemPerTres"),
    constant("admin_comment", "", "ADMIN_COMMENT", NULL),
    constant("AllocSID", "", "ALLOC_SID", 0),
    constant("AssocID", "", "ASSOC_ID", 0),
    constant("BoardsPerNode", "", "BOARDS_PER_NODE", 0),
    constant("BurstBuffer", "", "BURST_BUFFER", NULL),
    constant("BurstBufferState", "", "BURST_BUFFER_STATE", NULL),
    constant("ClusterFeature", "", "CLUSTER_FEATURES", NULL),
    Field("Container", "", "CONTAINER", lambda row: row.container or NULL),
    constant("ContainerID", "", "CONTAINER_ID", NULL),
    constant("Contiguous", "O", "CONTIGUOUS", 0),
    constant("Cores", "I", "CORES_PER_SOCKET", "*"),
    constant("CoreSpec", "X", "CORE_SPEC", "N/A"),
    constant("CronJob", "", "CRON_JOB", "No"),
    constant("DelayBoot", "", "DELAY_BOOT", "0:00"),
    constant("HetJobID", "", "HET_JOB_ID", "N/A"),
    constant("HetJobIDSet", "", "HET_JOB_ID_SET", "N/A"),
    constant("HetJobOffset", "", "HET_JOB_OFFSET", "N/A"),
    constant("LastSchedEval", "", "LAST_SCHED_EVAL", "N/A"),
    constant("MCSLabel", "", "MCSLABEL", NULL),
    constant("MinTmpDisk", "d", "MIN_TMP_DISK", 0),
    constant("Network", "", "NETWORK", NULL),
    constant("NTPerBoard", "", "NTASKS_PER_BOARD", 0),
    constant("NTPerCore", "", "NTASKS_PER_CORE", "N/A"),
    constant("NTPerSocket", "", "NTASKS_PER_SOCKET", "N/A"),
    constant("Origin", "", "ORIGIN", "NA"),
    constant("OriginRaw", "", "ORIGIN_RAW", "NA"),
    _moment("PreemptTime", "", "PREEMPT_TIME", lambda row: row.job.preempted_by.at),
    constant("Prefer", "", "PREFER", NULL),
    constant("Profile", "", "PROFILE", "NotSet"),
    constant("Reboot", "", "REBOOT", 0),
    constant("ReqSwitch", "", "REQ_SWITCH", 0),
    constant("ResizeTime", "", "RESIZE_TIME", "N/A"),
    _uncut("SchedNodes", "Y", "SCHEDNODES", lambda row: hostlist.fold(row.job.expected_nodes) or NULL),
    constant("SCT", "z", "S:C:T", "*:*:*"),
    constant("SelectJobInfo", "s", "", ""),
    constant("SiblingsActive", "", "ACTIVE_SIBLINGS", "NA"),
    constant("SiblingsActiveRaw", "", "ACTIVE_SIBLINGS_RAW", "NA"),
    constant("SiblingsViable", "", "VIABLE_SIBLINGS", "NA"),
    constant("SiblingsViableRaw", "", "VIABLE_SIBLINGS_RAW", "NA"),
    constant("Sockets", "H", "SOCKETS_PER_NODE", "*"),
    constant("SPerBoard", "", "SOCKETS_PER_BOARD", 0),
    constant("Threads", "J", "THREADS_PER_CORE", "*"),
    constant("tres-bind", "", "TRES_BIND", "N/A"),
    constant("tres-freq", "", "TRES_FREQ", "N/A"),
    constant("tres-per-socket", "", "TRES_PER_SOCKET", "N/A"),
    constant("Wait4Switch", "", "WAIT4SWITCH", "0:00"),
]

_STEP_FIELDS: list[Field[StepView]] = [
    Field("StepID", "i", "STEPID", lambda row: row.label, lambda row: row.order),
    Field("JobID", "", "JOB_ID", lambda row: row.job.id),
    Field("ArrayJobID", "", "ARRAY_JOB_ID", lambda row: row.job.array.job_id),
    Field("ArrayTaskID", "", "ARRAY_TASK_ID", lambda row: row.owner.tasks or "N/A", lambda row: row.order[1]),
    Field("StepName Name", "j", "NAME", lambda row: row.name),
    Field("StepState", "", "STATE", lambda row: row.state),
    Field("UserName", "u", "USER", lambda row: row.job.user.name),
    Field("UserID", "U", "UID", lambda row: row.job.user.uid),
    Field("Cluster", "", "CLUSTER", lambda row: row.display.cluster),
    Field("Partition", "P", "PARTITION", lambda row: row.job.partition),
    _uncut("Nodes", "N", "NODELIST", lambda row: row.nodes),
    Field("NumTasks", "A", "TASKS", lambda row: row.totals.tasks),
    Field("NumCPUs", "", "NUM_CPUS", lambda row: row.totals.cpus),
    Field(
        "StartTime",
        "S",
        "START_TIME",
        lambda row: row.display.moment(row.step.started_at, "N/A"),
        lambda row: row.step.started_at,
    ),
    Field("TimeUsed", "M", "TIME", lambda row: format_duration(row.seconds), lambda row: row.seconds, long_values=True),
    Field(
        "TimeLimit",
        "l",
        "TIME_LIMIT",
        lambda row: _duration_text(_limit(row.step.request.time_limit_minutes)),
        lambda row: _limit(row.step.request.time_limit_minutes),
    ),
    _step_tres("tres-per-node", "b", "TRES_PER_NODE", "TresPerNode"),
    _step_tres("tres-per-step tres-per-job", "", "TRES_PER_STEP", "TresPerJob"),
    _step_tres("tres-per-task", "", "TRES_PER_TASK", "TresPerTask"),
    _step_tres("cpus-per-tres", "", "CPUS_PER_TRES", "CpusPerTres"),
    _step_tres("mem-per-tres", "", "MEM_PER_TRES", "MemPerTres"),
    Field("Container", "", "CONTAINER", lambda row: row.container or NULL),
    constant("ContainerID", "", "CONTAINER_ID", NULL),
    constant("CPUFreq", "", "CPU_FREQ", "N/A"),
    constant("Network", "", "NETWORK", NULL),
    constant("ResvPort", "", "RESERVED_PORTS", NULL),
    constant("tres-bind", "", "TRES_BIND", NULL),
    constant("tres-freq", "", "TRES_FREQ", NULL),
    constant("tres-per-socket", "", "TRES_PER_SOCKET", NULL),
]

JOB_FIELDS = Catalogue(_JOB_FIELDS)
STEP_FIELDS = Catalogue(_STEP_FIELDS)
