"""What can be set on an association or a QOS, and how each value is written."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from stoker import quotas
from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.times import format_clock, parse_minutes, parse_seconds
from stoker.units import format_memory, parse_count, parse_memory_mb
from stoker_cli.commands.sacctmgr.words import Term, choose, items
from stoker_protos.sharing_pb2 import Association, Qos

_CLEARS = ("-1", "", "unlimited", "infinite")
_LARGEST_LIMIT = 2**53
# Slurm's other names for each limit. The first is its heading.
_LIMIT_SPELLINGS = {
    "GrpSubmitJobs": "GrpSubmit",
    "GrpTRESRunMins": "GrpTRESRunMin",
    "MaxSubmitJobs": "MaxSubmit",
    "MaxTRES": "MaxTRES MaxTRESPerJob",
    "MaxTRESMins": "MaxTRESMins MaxTRESMinsPerJob",
    "MaxWall": "MaxWall MaxWallDurationPerJob",
    "MinTRES": "MinTRES MinTRESPerJob",
    "MaxTRESPerUser": "MaxTRESPU",
    "MaxJobsPerUser": "MaxJobsPU MaxJobs",
    "MaxSubmitJobsPerUser": "MaxSubmitPU MaxSubmitJobsPU MaxSubmitJobs",
    "MaxTRESPerAccount": "MaxTRESPA",
    "MaxJobsPerAccount": "MaxJobsPA",
    "MaxSubmitJobsPerAccount": "MaxSubmitPA MaxSubmitJobsPA",
}
# From before Slurm had TRES.
_SHORTHANDS = {
    "GrpTRES:cpu": ("GrpCPUs", 8),
    "GrpTRES:node": ("GrpNodes", 8),
    "GrpTRES:mem": ("GrpMem GrpMemory", 7),
    "GrpTRESMins:cpu": ("GrpCPUMins", 11),
    "MaxTRES:cpu": ("MaxCPUs MaxCPUsPerJob", 8),
    "MaxTRES:node": ("MaxNodes MaxNodesPerJob", 8),
    "MaxTRESMins:cpu": ("MaxCPUMins MaxCPUMinsPerJob", 11),
    "MaxTRESPerUser:cpu": ("MaxCPUsPU MaxCPUsPerUser", 9),
    "MaxTRESPerUser:node": ("MaxNodesPU MaxNodesPerUser", 10),
}


@dataclass(frozen=True)
class Property:
    heading: str
    # Separated by blanks. The first is the one in reports of a change and in files.
    spellings: str
    width: int
    show: Callable[[Any], object]
    # None for what can only be shown.
    change: Callable[[Any, Term], None] | None = None

    @property
    def name(self) -> str:
        return self.spellings.split()[0]


def find(word: str, properties: Sequence[Property], what: str) -> Property:
    by_spelling = {spelling: each for each in properties for spelling in each.spellings.split()}
    return by_spelling[choose(word, list(by_spelling), what)]


def apply(record: Association | Qos, terms: Sequence[Term]) -> list[Property]:
    changeable = [each for each in (OF_QOS if isinstance(record, Qos) else OF_ASSOCIATIONS) if each.change]
    changed = []
    for term in terms:
        changed.append(found := find(term.key, changeable, "option"))
        if term.sign and found.name not in ("QOS", "Preempt", "Flags"):
            raise StokerError(f"{found.name} takes a value after =, not after {term.sign}=")
        try:
            assert found.change
            found.change(record, term)
        except StokerError as error:
            raise StokerError(f"Bad {found.name} value {quoted(term.value)}: {error}") from None
    return changed


def show_limit(limits: Mapping[str, int], key: str) -> str:
    if "TRES" in key and ":" not in key:
        present = sorted(tres for tres in quotas.TRES if f"{key}:{tres}" in limits)
        return ",".join(f"{tres}={show_limit(limits, f'{key}:{tres}')}" for tres in present)
    if key not in limits:
        return ""
    if key.endswith(":mem"):
        return format_memory(limits[key])
    return format_clock(60 * limits[key]) if "Wall" in key else str(limits[key])


def _set_limit(limits: MutableMapping[str, int], key: str, text: str) -> None:
    if "TRES" in key and ":" not in key:
        for item in [f"{tres}=-1" for tres in quotas.TRES] if text in _CLEARS else items(text):
            tres, equals, amount = item.lower().partition("=")
            if tres not in quotas.TRES or not equals:
                raise StokerError(f"give TRES=NUMBER, as in gres/gpu=4; the TRES are {', '.join(quotas.TRES)}")
            _set_limit(limits, f"{key}:{tres}", amount)
    elif text.lower() in _CLEARS:
        limits.pop(key, None)
    elif key.endswith(":mem"):
        limits[key] = parse_memory_mb(text)
    elif "Wall" in key:
        limits[key] = parse_minutes(text)
    elif text.isascii() and text.isdigit() and len(text) < 17 and int(text) <= _LARGEST_LIMIT:
        limits[key] = int(text)
    else:
        raise StokerError("give a whole number, or -1 for no limit")


def _limits(names: tuple[str, ...]) -> list[Property]:
    def limit(key: str, heading: str, spellings: str, width: int) -> Property:
        return Property(
            heading,
            spellings,
            width,
            lambda record: show_limit(record.limits, key),
            lambda record, term: _set_limit(record.limits, key, term.value),
        )

    found = []
    for name in names:
        others = _LIMIT_SPELLINGS.get(name, name)
        heading = others.split()[0]
        width = max(len(heading), 13 if "TRES" in name else 11 if "Wall" in name else 0)
        found.append(limit(name, heading, f"{name} {others}", width))
    shorthands = (item for item in _SHORTHANDS.items() if quotas.is_limit(item[0], names))
    return found + [limit(key, spellings.split()[0], spellings, width) for key, (spellings, width) in shorthands]


def _plain(field: str, convert: Callable[[str], object] = str.lower) -> Callable[[Any, Term], None]:
    def change(record: Any, term: Term) -> None:
        if term.value in ("-1", ""):
            record.ClearField(field)
        else:
            setattr(record, field, convert(term.value))

    return change


def _listed(field: str, convert: Callable[[str], str] = str.lower) -> Callable[[Any, Term], None]:
    def change(record: Any, term: Term) -> None:
        values = set() if term.value == "-1" else set(map(convert, items(term.value)))
        present = set(getattr(record, field))
        getattr(record, field)[:] = sorted({"+": present | values, "-": present - values, "": values}[term.sign])

    return change


def _set_shares(record: Association, term: Term) -> None:
    record.ClearField("shares")
    # Slurm's dumps have the number.
    record.shares_of_parent = term.value.lower() in ("parent", "2147483647")
    if term.value.startswith("-") and term.value != "-1":
        raise StokerError("a share cannot be negative; give a whole number from 0, or parent")
    if not record.shares_of_parent and term.value != "-1":
        record.shares = parse_count(term.value)


def show_shares(record: Association) -> object:
    return "parent" if record.shares_of_parent else record.shares if record.HasField("shares") else 1


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise StokerError("give a number, such as 0.5") from None


def _mode(text: str) -> str:
    return choose(text, (*quotas.PREEMPT_MODES, "cluster"), "mode").removeprefix("cluster")


def _grace(text: str) -> int:
    return parse_seconds(text) if ":" in text else parse_count(text)


OF_ASSOCIATIONS = [
    Property("Share", "Fairshare Shares", 9, show_shares, _set_shares),
    Property("Descr", "Description", 20, lambda record: record.description, _plain("description")),
    Property("Org", "Organization", 20, lambda record: record.organization, _plain("organization")),
    *_limits(quotas.ASSOCIATION_LIMITS),
    Property("ParentName", "Parent ParentName", 10, lambda record: record.parent, _plain("parent")),
    Property("QOS", "QOS QosLevel", 20, lambda record: ",".join(sorted(record.qos)), _listed("qos")),
    Property("Def QOS", "DefaultQOS DefQOS", 9, lambda record: record.default_qos, _plain("default_qos")),
]
OF_QOS = [
    Property("Name", "Name", 10, lambda qos: qos.name),
    Property("Descr", "Description", 20, lambda qos: qos.description, _plain("description")),
    Property(
        "Flags",
        "Flags",
        40,
        lambda qos: ",".join(qos.flags),
        _listed("flags", lambda flag: choose(flag, quotas.QOS_FLAGS, "flag")),
    ),
    Property(
        "GraceTime", "GraceTime", 10, lambda qos: format_clock(qos.grace_seconds), _plain("grace_seconds", _grace)
    ),
    *_limits(quotas.QOS_LIMITS),
    Property("Preempt", "Preempt", 10, lambda qos: ",".join(qos.preempts), _listed("preempts")),
    Property(
        "PreemptMode", "PreemptMode", 11, lambda qos: qos.preempt_mode or "cluster", _plain("preempt_mode", _mode)
    ),
    Property(
        "PreemptExemptTime",
        "PreemptExemptTime",
        19,
        lambda qos: format_clock(qos.exempt_seconds) if qos.exempt_seconds else "",
        _plain("exempt_seconds", parse_seconds),
    ),
    Property("Priority", "Priority", 10, lambda qos: qos.priority, _plain("priority", parse_count)),
    Property(
        "UsageFactor",
        "UsageFactor",
        11,
        lambda qos: f"{qos.usage_factor if qos.HasField('usage_factor') else 1:f}",
        _plain("usage_factor", _number),
    ),
    Property("UsageThres", "UsageThreshold", 10, lambda _: ""),
]
