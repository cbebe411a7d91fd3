"""The fields of sacct, whose rows are jobs and steps, and those of sstat, which are some of the same."""

from collections.abc import Callable

from stoker.jobs import has_ended, node_names
from stoker.text import decode
from stoker.times import format_clock
from stoker_cli.format.jobs import JobView, StepView, is_uploading
from stoker_cli.format.resources import exit_code, node_list, tres_text
from stoker_cli.format.specs import Ledger
from stoker_cli.format.table import Column, Field
from stoker_protos.job_pb2 import Job, Step

Entry = JobView | StepView
Value = str | int


def _column(name: str, width: int, value: Callable[[Entry], Value]) -> Column[Entry]:
    """A negative width justifies left."""
    return Column(Field(name, "", name, value), abs(width), right=width > 0)


def _split(
    name: str, width: int, of_job: Callable[[JobView], Value], of_step: Callable[[StepView], Value]
) -> Column[Entry]:
    return _column(name, width, lambda row: of_job(row) if isinstance(row, JobView) else of_step(row))


def _of_job(name: str, width: int, value: Callable[[JobView], Value]) -> Column[Entry]:
    return _split(name, width, value, lambda _: "")


def _of_step(name: str, width: int, value: Callable[[StepView], Value]) -> Column[Entry]:
    return _split(name, width, lambda _: "", value)


def _measured(name: str, width: int, value: Callable[[StepView], Value]) -> Column[Entry]:
    return _of_step(name, width, lambda row: value(row) if row.step.HasField("usage") else "")


def _of_lone_task(name: str, width: int, value: Callable[[StepView], Value]) -> Column[Entry]:
    """Use is measured by the node, so what Slurm says of single tasks is known only where there is one."""
    return _measured(name, width, lambda row: value(row) if row.totals.tasks == 1 else "")


def _stream(name: str, position: int) -> Column[Entry]:
    return _of_job(name, 20, lambda row: row.streams(expand=row.display.expand_patterns)[position])


def _blanks(widths: dict[str, int]) -> list[Column[Entry]]:
    return [_column(name, width, lambda _: "") for name, width in widths.items()]


def _record(row: Entry) -> Job | Step:
    return row.job if isinstance(row, JobView) else row.step


def _state(row: Entry) -> str:
    record = _record(row)
    state = row.accounted_state if isinstance(row, JobView) else row.state
    if state == "CANCELLED" and record.HasField("cancelled_by"):
        return f"CANCELLED by {record.cancelled_by.uid}"
    return state


def _end(row: Entry) -> str:
    return row.display.moment(0 if isinstance(row, JobView) and is_uploading(row.job) else _record(row).ended_at)


def _start(row: Entry) -> str:
    return row.display.moment(_record(row).started_at, "None" if has_ended(row.job) else "Unknown")


def _time_limit(row: JobView, text: Callable[[int], Value]) -> Value:
    job = row.job
    if job.time_limit_minutes:
        return text(job.time_limit_minutes)
    return "UNLIMITED" if job.started_at or job.request.HasField("time_limit_minutes") else "Partition_Limit"


def _step_limit(row: StepView, text: Callable[[int], Value]) -> Value:
    return text(minutes) if (minutes := row.step.request.time_limit_minutes) else ""


def _minutes_clock(minutes: int) -> str:
    return format_clock(60 * minutes)


def _cpus(row: Entry) -> int:
    return sum(len(share.cpus) for share in row.shares)


def _cpu_seconds(row: Entry) -> float:
    usage = _record(row).usage
    return usage.user_seconds + usage.system_seconds


def _precise_clock(seconds: float) -> str:
    """Below an hour, CPU time is given to the millisecond: "01:05.250"."""
    minutes, milliseconds = divmod(int(seconds * 1000), 60_000)
    return f"{minutes:02}:{milliseconds / 1000:06.3f}" if 0.001 <= seconds < 3600 else format_clock(seconds)


def _peak_memory(row: StepView) -> str:
    return row.display.size(row.step.usage.peak_memory_bytes)


def _usage(row: StepView, *, tasks: int = 1, cpu: bool = True, peaks: bool = True) -> str:
    """A TRES list of what the step used, its CPU time shared among so many tasks."""
    usage, gpus = row.step.usage, row.totals.gpus
    parts = [f"cpu={format_clock(_cpu_seconds(row) / max(1, tasks))}"] if cpu else []
    if gpus and peaks:
        parts.append(f"gres/gpumem={row.display.size(usage.peak_gpu_memory_bytes)}")
    if gpus and cpu:
        parts.append(
            f"gres/gpuutil={min(100 * gpus, round(100 * usage.gpu_busy_seconds / max(1, row.seconds))) // tasks}"
        )
    return ",".join([*parts, f"mem={_peak_memory(row)}"] if peaks else parts)


def _tres(counts: dict[str, int], row: Entry) -> str:
    return tres_text(sorted(counts.items()), row.display)


_USAGE_COLUMNS = [
    _of_step("NTasks", 8, lambda row: row.totals.tasks),
    _measured("MaxRSS", 10, _peak_memory),
    _measured("MaxRSSNode", 10, lambda row: row.nodes if len(row.shares) == 1 else ""),
    _of_lone_task("MaxRSSTask", 10, lambda row: 0),
    _of_lone_task("AveRSS", 10, _peak_memory),
    _measured("AveCPU", 10, lambda row: format_clock(_cpu_seconds(row) / max(1, row.totals.tasks))),
    _of_lone_task("MinCPU", 10, lambda row: format_clock(_cpu_seconds(row))),
    _of_lone_task("MinCPUNode", 10, lambda row: row.nodes),
    _of_lone_task("MinCPUTask", 10, lambda row: 0),
    _measured("TRESUsageInTot", 14, lambda row: _usage(row, peaks=len(row.shares) == 1)),
    _measured("TRESUsageInAve", 14, lambda row: _usage(row, tasks=row.totals.tasks or 1, peaks=row.totals.tasks == 1)),
    _measured("TRESUsageInMax", 14, lambda row: _usage(row, cpu=row.totals.tasks == 1)),
    _of_lone_task("TRESUsageInMin", 14, _usage),
    _column("ConsumedEnergy", 14, lambda _: 0),
    _column("ConsumedEnergyRaw", 17, lambda _: 0),
    _column("ReqCPUFreq", 10, lambda _: "Unknown"),
    *(_column(f"ReqCPUFreq{bound}", 13, lambda _: "Unknown") for bound in ("Min", "Max", "Gov")),
    # What is not measured is left blank, as Slurm leaves it when it gathers nothing.
    *_blanks({"AveCPUFreq": 10, "AveDiskRead": 14, "AveDiskWrite": 14, "AvePages": 10, "AveVMSize": 10}),
    *_blanks({"MaxDiskRead": 12, "MaxDiskReadNode": 15, "MaxDiskReadTask": 15}),
    *_blanks({"MaxDiskWrite": 12, "MaxDiskWriteNode": 16, "MaxDiskWriteTask": 16}),
    *_blanks({"MaxPages": 8, "MaxPagesNode": 12, "MaxPagesTask": 14}),
    *_blanks({"MaxVMSize": 10, "MaxVMSizeNode": 14, "MaxVMSizeTask": 14}),
    *_blanks({f"TRESUsageIn{place}": 18 for place in ("MaxNode", "MaxTask", "MinNode", "MinTask")}),
    *_blanks({f"TRESUsageOut{place}": 19 for place in ("MaxNode", "MaxTask", "MinNode", "MinTask")}),
    *_blanks({f"TRESUsageOut{statistic}": 15 for statistic in ("Ave", "Max", "Min", "Tot")}),
]

_RECORD_COLUMNS = [
    _column("JobID", -12, lambda row: row.label),
    _split("JobIDRaw", -12, lambda row: row.job.id, lambda row: row.raw_label),
    _column("JobName", 10, lambda row: row.name),
    _column("Cluster", 10, lambda row: row.display.cluster),
    _column("Account", 10, lambda row: row.job.request.account),
    _of_job("User", 9, lambda row: row.job.user.name),
    _of_job("UID", 6, lambda row: row.job.user.uid),
    _of_job("Group", 9, lambda row: row.job.user.group),
    _of_job("GID", 6, lambda row: row.job.user.gid),
    _of_job("Partition", 10, lambda row: row.partition),
    _of_job("QOS", 10, lambda row: row.qos),
    _of_job("WCKey", 10, lambda row: row.job.request.wckey),
    _of_job("Reservation", 20, lambda row: row.job.request.reservation),
    _of_job("Constraints", 19, lambda row: row.job.request.constraint),
    _of_job("Licenses", 10, lambda row: row.job.request.licenses),
    _of_job("Comment", 14, lambda row: row.comment),
    _split("SystemComment", 15, lambda row: row.job.explanation, lambda row: row.step.launch_error),
    _of_job("SubmitLine", 20, lambda row: decode(row.job.submit_line)),
    _of_job("WorkDir", 20, lambda row: row.directory),
    _column("Container", 19, lambda row: row.container),
    _stream("StdIn", 0),
    _stream("StdOut", 1),
    _stream("StdErr", 2),
    # How it went.
    _column("State", 10, _state),
    _of_job("Reason", 22, lambda row: row.reason),
    _of_job("Priority", 10, lambda row: row.job.priority),
    _of_job("Restarts", 8, lambda row: row.job.attempt),
    _column("ExitCode", 8, lambda row: exit_code(_record(row).exit)),
    _of_job("DerivedExitCode", 15, lambda row: exit_code(row.job.derived_exit)),
    # Times.
    _split("Submit", 19, lambda row: row.display.moment(row.job.submitted_at), _start),
    _split("Eligible", 19, lambda row: row.display.moment(row.eligible), _start),
    _column("Start", 19, _start),
    _column("End", 19, _end),
    _column("Elapsed", 10, lambda row: format_clock(row.seconds)),
    _column("ElapsedRaw", 10, lambda row: row.seconds),
    _split("Suspended", 10, lambda row: format_clock(row.job.suspended_seconds), lambda _: format_clock(0)),
    _split("Timelimit", 10, lambda row: _time_limit(row, _minutes_clock), lambda row: _step_limit(row, _minutes_clock)),
    _split("TimelimitRaw", 10, lambda row: _time_limit(row, int), lambda row: _step_limit(row, int)),
    _of_job("Planned", 10, lambda row: format_clock(row.waited_seconds)),
    _of_job("PlannedCPU", 10, lambda row: format_clock(row.waited_seconds * row.job.wanted.cpus)),
    _of_job("PlannedCPURAW", 13, lambda row: row.waited_seconds * row.job.wanted.cpus),
    _column("CPUTime", 10, lambda row: format_clock(row.seconds * _cpus(row))),
    _column("CPUTimeRAW", 10, lambda row: row.seconds * _cpus(row)),
    _column("UserCPU", 10, lambda row: _precise_clock(_record(row).usage.user_seconds)),
    _column("SystemCPU", 10, lambda row: _precise_clock(_record(row).usage.system_seconds)),
    _column("TotalCPU", 10, lambda row: _precise_clock(_cpu_seconds(row))),
    _of_job("KeptGPUTime", 11, lambda row: format_clock(row.kept_gpu_seconds)),
    _of_job("KeptGPUTimeRAW", 14, lambda row: row.kept_gpu_seconds),
    # Resources.
    _split("NodeList", 15, lambda row: node_list(node_names(row.job)) or "None assigned", lambda row: row.nodes),
    _column("AllocCPUS", 10, _cpus),
    _column("NCPUS", 10, _cpus),
    _column("AllocNodes", 10, lambda row: len(row.shares)),
    _column("NNodes", 8, lambda row: row.totals.nodes),
    _column("AllocTRES", 10, lambda row: _tres(row.allocated_tres, row)),
    _split("ReqCPUS", 8, lambda row: row.job.wanted.cpus, _cpus),
    _split("ReqNodes", 8, lambda row: row.job.wanted.nodes, lambda row: len(row.shares)),
    _of_job("ReqMem", 10, lambda row: row.display.memory(row.job.wanted.memory_mb or row.totals.memory_mb)),
    _of_job("ReqTRES", 10, lambda row: _tres(row.wanted_tres, row)),
    _of_step("Layout", 9, lambda row: row.distribution),
    *_blanks({"AdminComment": 15, "AssocID": 7, "BlockID": 16, "DBIndex": -10, "Extra": 14}),
    *_blanks({"FailedNode": 15, "Flags": 19, "McsLabel": 12, "QOSRAW": 6, "ReservationId": 8, "WCKeyID": 10}),
]

ACCOUNT_FIELDS = Ledger([*_RECORD_COLUMNS, *_USAGE_COLUMNS])
USAGE_FIELDS = Ledger(
    [
        _of_step("JobID", -12, lambda row: row.raw_label),
        _of_step("Nodelist", 20, lambda row: row.nodes),
        *_USAGE_COLUMNS,
    ]
)
