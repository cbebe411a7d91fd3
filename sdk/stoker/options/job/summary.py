"""A request in words, with its units and defaults spelt out, for its author to check."""

import signal
from collections.abc import Callable, Iterable
from typing import Any

from stoker.images import RegistryImage, parse_image
from stoker.indices import parse_array
from stoker.options.job.settings import JobOptions
from stoker.text import counted, legible
from stoker.times import format_moment
from stoker.units import MAX_COUNT, format_memory
from stoker_protos.job_pb2 import BindMount, Distribution, GpuCount, TimeWarning, Volume

_SIGNAL_NAMES = {member.value: member.name for member in signal.Signals}
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def summarize(options: JobOptions) -> dict[str, str]:
    """A label and a value for each thing that is asked for."""
    spellers: dict[str, Callable[[Any], str]] = {
        **_SPELLERS,
        **dict.fromkeys(("begin_at", "deadline"), lambda at: format_moment(at, options.zone)),
    }
    summary = {
        _LABELS.get(field.name, field.name.replace("_", " ")): spellers.get(field.name, _plain)(value)
        for field, value in options.request.ListFields()
    }
    if summary.get("max nodes") == summary.get("nodes"):
        summary.pop("max nodes", None)
    others = {
        "nodes listed in": options.node_file,
        "exclude those in": options.exclude_file,
        "snapshot": "of the working directory" if options.take_snapshot else options.request.snapshot,
        "GPU binding": options.step.gpu_bind,
        "export": options.export or options.export_file,
    }
    return {label: legible(value) for label, value in (summary | others).items() if value}


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return legible(value) if isinstance(value, bytes) else str(value)


def _period(seconds: int) -> str:
    parts = []
    for unit, length in _UNITS:
        count, seconds = divmod(seconds, length)
        if count:
            parts.append(counted(count, unit))
    return " ".join(parts) or "none"


def _gpus(gpus: GpuCount) -> str:
    return f"{gpus.count} of type {gpus.type}" if gpus.type else str(gpus.count)


def _array(text: str) -> str:
    if not text:
        return ""
    indices, throttle = parse_array(text, MAX_COUNT)
    return f"{counted(len(indices), 'task')} ({indices})" + (f", {throttle} at a time" if throttle else "")


def _distribution(distribution: Distribution) -> str:
    kind = Distribution.Kind.Name(distribution.kind).lower()
    return f"{kind} of {distribution.plane_size}" if distribution.plane_size else kind


def _warning(warning: TimeWarning) -> str:
    name = _SIGNAL_NAMES.get(warning.signal, f"signal {warning.signal}")
    return f"{name} to the {'script' if warning.batch_only else 'steps'}, {warning.seconds} s before the time limit"


def _image(image: bytes) -> str:
    """In full, which shows the registry and the tag that are implied."""
    parsed = parse_image(image)
    return parsed.name if isinstance(parsed, RegistryImage) else legible(image)


def _mounts(mounts: Iterable[BindMount]) -> str:
    return ", ".join(_placed(legible(mount.source), mount.target, "ro" in mount.flags) for mount in mounts)


def _volumes(volumes: Iterable[Volume]) -> str:
    return ", ".join(_placed(volume.source, volume.target, volume.read_only) for volume in volumes)


def _placed(source: str, target: bytes, read_only: bool) -> str:
    return f"{source} at {legible(target)}{' (read-only)' if read_only else ''}"


_LABELS = {
    "min_nodes": "nodes",
    "tasks_per_gpu": "tasks per GPU",
    "cpus_per_task": "CPUs per task",
    "cpus_per_gpu": "CPUs per GPU",
    "min_cpus_per_node": "least CPUs per node",
    "memory_per_node_mb": "memory per node",
    "memory_per_cpu_mb": "memory per CPU",
    "memory_per_gpu_mb": "memory per GPU",
    "gpus": "GPUs in all",
    "gpus_per_node": "GPUs per node",
    "gres_gpus": "GPUs per node",
    "gres_shards": "shards per node",
    "gpus_per_task": "GPUs per task",
    "other_gres": "other resources",
    "time_limit_minutes": "time limit",
    "min_time_minutes": "least time limit",
    "begin_at": "begin",
    "warning": "signal",
    "mail_types": "mail on",
    "retain_seconds": "retain for",
    "retain_allocation": "retain GPUs",
    "container_env": "variables over the image's",
}
_SPELLERS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("partitions", "other_gres", "mail_types", "container_env"), ", ".join),
    **dict.fromkeys(("gpus", "gpus_per_node", "gpus_per_task", "gres_gpus", "gres_shards"), _gpus),
    **dict.fromkeys(("time_limit_minutes", "min_time_minutes"), lambda minutes: _period(60 * minutes)),
    **dict.fromkeys(("memory_per_cpu_mb", "memory_per_gpu_mb"), format_memory),
    "memory_per_node_mb": lambda mb: format_memory(mb) if mb else "all",
    "retain_seconds": _period,
    "array": _array,
    "distribution": _distribution,
    "warning": _warning,
    "container_image": _image,
    "container_mounts": _mounts,
    "volumes": _volumes,
    "flags": lambda flags: ", ".join(f"{flag.name}={flag.value}" for flag in flags),
    "setup": lambda lines: "; ".join(map(legible, lines)),
    "trial": lambda trial: f"number {trial.number} of sweep {trial.sweep_id}",
}
