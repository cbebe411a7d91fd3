"""What the options of sbatch, srun and salloc do, where that is more than storing a value."""

import re
import signal
from collections.abc import Callable
from typing import Literal

from stoker import hostlist, selectors
from stoker.binding import parse_gpu_bind
from stoker.errors import StokerError
from stoker.indices import parse_array
from stoker.options.command import Answer
from stoker.options.job.settings import JobOptions
from stoker.options.option import Action, comma_list, one_of
from stoker.spelling import quoted
from stoker.text import encode, legible
from stoker.times import parse_moment
from stoker.units import MAX_COUNT, parse_count, parse_gpu_count, parse_signal
from stoker_protos.job_pb2 import Distribution, StepSpec, TimeWarning

MAX_WARNING_SECONDS = 65_535
MAX_NICE = MAX_COUNT - 2

_MAIL_FOR_ALL = ("BEGIN", "END", "FAIL", "REQUEUE", "INVALID_DEPEND")
_MAIL_NEAR_LIMIT = ("TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50")
MAIL_TYPES = ("ALL", "NONE", *_MAIL_FOR_ALL, *_MAIL_NEAR_LIMIT, "ARRAY_TASKS", "STAGE_OUT")
RESOURCE_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")

_WARNING = re.compile(r"(?:([BR]{1,2}):)?([^@]*)(?:@([0-9]{1,5}))?", re.IGNORECASE)
_DISTRIBUTION = re.compile(
    r"(?:(block|cyclic|\*|)|plane(?:=([0-9]{1,9}))?)(?::(?:block|f?cyclic|\*)){0,2}(?:(?:^|,)(?:no)?pack)?"
)
_RESOURCE = re.compile(r"(?:gres[/:])?([^:=]+)(?:[:=](.+))?")

GpuField = Literal["gpus", "gpus_per_node", "gpus_per_task"]


def positive(text: str) -> int:
    return parse_count(text, least=1)


def or_else(default: object, convert: Callable[[str], object]) -> Callable[[str], object]:
    """For an option whose value may be left out."""
    return lambda text: convert(text) if text else default


def as_typed(parse: Callable[[str], object]) -> Callable[[str], str]:
    """For a value that is parsed where it is used. Trying it here lets a refusal name the line."""

    def convert(text: str) -> str:
        parse(text)
        return legible(text)

    return convert


def yes_or_no(text: str) -> bool:
    return one_of("yes", "no")(text) == "yes"


def niceness(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text) or abs(int(text)) > MAX_NICE:
        raise StokerError(f"{quoted(text)} is not a whole number within {MAX_NICE} of zero")
    return int(text)


def appends(text: str) -> bool:
    """Slurm reads the first letter alone, and hands on just that in SLURM_OPEN_MODE."""
    if text[:1].lower() not in ("a", "t"):
        raise StokerError(f"{quoted(text)} is neither append nor truncate")
    return text[0].lower() == "a"


def file_name(text: str) -> bytes:
    return b"/dev/null" if text.lower() == "none" else encode(text)


def limit_names(text: str) -> frozenset[str] | None:
    choose = one_of("ALL", "NONE", *RESOURCE_LIMITS)
    names = frozenset(choose(name.upper().removeprefix("RLIMIT_")) for name in comma_list(text))
    return None if "ALL" in names or not names else names - {"NONE"}


def kill_signal(text: str) -> int:
    return parse_signal(text) if text else signal.SIGTERM


def serves_pmi(text: str) -> bool:
    if text == "list":
        raise Answer("MPI plugin types are...\n\tnone\n\tpmi2\n")
    if text.startswith("pmix"):
        raise StokerError("PMIx is not supported; use --mpi=pmi2, or start the program with mpirun")
    return one_of("none", "pmi2")(text) == "pmi2"


def check_array(text: str) -> None:
    """The cluster's own limit is the controller's to apply."""
    if text:
        parse_array(text, MAX_COUNT)


def resource_binding(text: str) -> str:
    if not text.startswith("gres/gpu:") or "+" in text:
        raise StokerError("only GPUs can be bound, as in gres/gpu:per_task:1")
    return as_typed(parse_gpu_bind)(text.removeprefix("gres/gpu:"))


def set_partitions(options: JobOptions, text: str) -> None:
    options.request.partitions[:] = comma_list(legible(text))


def set_nodes(options: JobOptions, text: str) -> None:
    if "," in text or ":" in text:
        raise StokerError("a list of sizes is not supported; give a number, or a range such as 2-4")
    least, dash, most = text.partition("-")
    options.request.min_nodes = positive(least)
    options.request.max_nodes = parse_count(most if dash else least, least=options.request.min_nodes)


def set_nodelist(options: JobOptions, text: str) -> None:
    options.node_file, options.request.nodelist = _file_or_hosts(text)


def set_exclude(options: JobOptions, text: str) -> None:
    options.exclude_file, options.request.exclude = _file_or_hosts(text)


def _file_or_hosts(text: str) -> tuple[str, str]:
    return (text, "") if "/" in text else ("", as_typed(hostlist.expand)(text))


def set_gpus(field: GpuField) -> Action:
    return lambda options, text: getattr(options.request, field).CopyFrom(parse_gpu_count(text or "0"))


def set_gres(options: JobOptions, text: str) -> None:
    if text in ("help", "list"):
        raise Answer("Valid gres options are:\ngpu[[:type]:count]\nshard[[:type]:count]\n")
    request = options.request
    request.ClearField("gres_gpus")
    request.ClearField("gres_shards")
    request.ClearField("other_gres")
    for name, amount in _resources("gpu:0" if text.lower() == "none" else text):
        if name == "shard":
            request.gres_shards.CopyFrom(parse_gpu_count(amount))
            continue
        if name != "gpu":
            request.other_gres.append(legible(name))
            continue
        gpus = parse_gpu_count(amount)
        if request.gres_gpus.count and request.gres_gpus.type != gpus.type:
            raise StokerError(f"{quoted(text)} asks for several types of GPU; a job can have one type, or any")
        request.gres_gpus.CopyFrom(gpus)


def set_task_resources(options: JobOptions, text: str) -> None:
    for name, amount in _resources(text):
        if name == "cpu":
            options.request.cpus_per_task = positive(amount)
        elif name == "gpu":
            options.request.gpus_per_task.CopyFrom(parse_gpu_count(amount.replace("=", ":")))
        else:
            raise StokerError(f"{quoted(name)} cannot be counted by the task; write it as in cpu=4,gres/gpu=1")


def _resources(text: str) -> list[tuple[str, str]]:
    """Each name, and what follows it."""
    matches = [_RESOURCE.fullmatch(item) for item in comma_list(text)]
    if not all(matches):
        raise StokerError(f"{quoted(text)} is not a list of resources; write it as in gpu:2 or gpu:a100:2")
    return [(match[1], match[2] or "1") for match in matches if match]


def set_exclusive(options: JobOptions, text: str) -> None:
    # Keeping out other groups is met by keeping out everybody.
    choice = one_of("", "user", "mcs", "topo", "exclusive", "oversubscribe")(text)
    options.request.exclusive = choice not in ("user", "oversubscribe")
    options.request.ClearField("exclusive_to_user")
    if choice == "user":
        options.request.exclusive_to_user = True


def set_distribution(options: JobOptions, text: str) -> None:
    if text.lower().startswith("arbitrary"):
        raise StokerError("arbitrary layouts are not supported; use block, cyclic or plane=N with --nodelist")
    match = _DISTRIBUTION.fullmatch(text.lower())
    if not match or (match[1] is None and not int(match[2] or 0)):
        raise StokerError(f"{quoted(text)} is not block, cyclic or plane=N")
    kind = Distribution.PLANE if match[2] else Distribution.CYCLIC if match[1] == "cyclic" else Distribution.BLOCK
    options.request.distribution.CopyFrom(Distribution(kind=kind, plane_size=int(match[2] or 0)))


def set_moment(field: Literal["begin_at", "deadline"]) -> Action:
    return lambda options, text: setattr(options.request, field, parse_moment(text, options.now, options.zone))


def set_warning(options: JobOptions, text: str) -> None:
    match = _WARNING.fullmatch(text)
    if not match or int(match[3] or 0) > MAX_WARNING_SECONDS:
        raise StokerError(f"write it as in USR1@120 or B:USR1@120, with at most {MAX_WARNING_SECONDS} seconds")
    to_script = "B" in (match[1] or "").upper()
    warning = TimeWarning(signal=parse_signal(match[2]), seconds=int(match[3] or 60), batch_only=to_script)
    options.request.warning.CopyFrom(warning)


def set_step_warning(options: JobOptions, text: str) -> None:
    set_warning(options, text)
    if options.request.warning.batch_only:
        raise StokerError("B: is for sbatch, since only a batch job has a script; leave it out")


def add_mail_types(options: JobOptions, text: str) -> None:
    """Repeats add up, and words that name no event are passed over if another does: both as in Slurm."""
    named = [name for name in text.upper().split(",") if name in MAIL_TYPES]
    if not named:
        raise StokerError(f"{quoted(text)} is not among {', '.join(MAIL_TYPES)}")
    events = [*options.request.mail_types, *named, *(_MAIL_FOR_ALL if "ALL" in named else ())]
    # NONE stays in the request, where it has to outweigh what a directive asks for.
    kept = ["NONE"] if "NONE" in named else [name for name in events if name not in ("ALL", "NONE", "STAGE_OUT")]
    options.request.mail_types[:] = dict.fromkeys(kept)


def set_job(options: JobOptions, text: str) -> None:
    jobs = selectors.parse(text)
    if len(jobs) != 1 or jobs[0].HasField("step_id") or not (jobs[0].tasks or "0").isdigit():
        raise StokerError("name one job, as in 7 or 7_3")
    options.job = jobs[0]


def set_step_input(options: JobOptions, text: str) -> None:
    options.request.ClearField("input")
    options.step.stdin = StepSpec.TO_NONE if text.lower() == "none" else StepSpec.TO_ALL
    if text.isdigit():
        options.step.stdin, options.step.stdin_rank = StepSpec.TO_ONE, parse_count(text)
    elif text.lower() not in ("all", "none"):
        options.request.input = encode(text)


def set_step_output(stream: Literal["output", "error"]) -> Action:
    def action(options: JobOptions, text: str) -> None:
        options.request.ClearField(stream)
        setattr(options, f"{stream}_rank", parse_count(text) if text.isdigit() else None)
        if not text.isdigit() and text.lower() != "all":
            setattr(options.request, stream, file_name(text))

    return action
