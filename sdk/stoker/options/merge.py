"""Laying one request over another."""

from stoker_protos.job_pb2 import JobRequest

# Setting a field withdraws these: they are parts of one option, or other ways to say one thing.
_GRES = ("gres_gpus", "gres_shards", "other_gres")
_DISPLACES = {
    **dict.fromkeys(_GRES, _GRES),
    "exclusive": ("exclusive_to_user",),
    "cpus_per_task": ("cpus_per_gpu",),
    "cpus_per_gpu": ("cpus_per_task",),
    "container_image": ("container_bundle",),
    "container_bundle": ("container_image",),
}


def overlay(base: JobRequest, top: JobRequest) -> JobRequest:
    """A new request. Each field that `top` has replaces the one in `base` whole, lists and messages too.

    Only flags are replaced one by one.
    """
    merged = JobRequest()
    merged.CopyFrom(base)
    for field, _ in top.ListFields():
        merged.ClearField(field.name)  # type: ignore[arg-type]
        for displaced in _DISPLACES.get(field.name, ()):
            merged.ClearField(displaced)  # type: ignore[arg-type]
    merged.MergeFrom(top)
    if base.flags and top.flags:
        del merged.flags[:]
        merged.flags.extend({flag.name: flag for flag in (*base.flags, *top.flags)}.values())
    if 0 < merged.max_nodes < merged.min_nodes:
        merged.max_nodes = merged.min_nodes
    return merged
