"""The cluster as Prometheus's metrics. Each is read off the state when it is asked for."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

import stoker
from stoker.jobs import has_ended, state_name
from stoker_protos.job_pb2 import PENDING, State
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.vitals import BATCH_BOUNDS_SECONDS, Vitals

_NODE_STATES = ("idle", "busy", "drained", "unreachable", "down")
_MEGABYTE = 1 << 20


def metrics_of(cluster: Cluster, vitals: Vitals, *, reload_refused: bool) -> list[Metric]:
    return [
        _gauge("info", "The controller's release.", "cluster version", {(cluster.config.name, stoker.__version__): 1}),
        _gauge("config_refused", "1 if the last reload was refused.", "", {(): reload_refused}),
        *_of_jobs(cluster),
        *_of_nodes(cluster),
        *_of_work(vitals),
    ]


def _of_jobs(cluster: Cluster) -> Iterator[Metric]:
    jobs = Counter({(name, state): 0 for name in cluster.partitions for state in ("PENDING", "RUNNING")})
    for job in cluster.jobs.values():
        state = "PENDING" if job.state == PENDING else "COMPLETING" if has_ended(job) else state_name(job)
        jobs[job.partition or next(iter(job.request.partitions), ""), state] += 1
    yield _gauge("jobs", "Jobs that wait or hold nodes. An array's waiting tasks are one.", "partition state", jobs)
    yield _gauge("retained_jobs", "Ended jobs whose files are kept.", "", {(): len(cluster.retained)})


def _of_nodes(cluster: Cluster) -> Iterator[Metric]:
    nodes = list(cluster.nodes.values())
    states = Counter(dict.fromkeys(((state,) for state in _NODE_STATES), 0))
    states.update((_state(node),) for node in nodes)
    yield _gauge("nodes", "Nodes by state.", "state", states)
    serving = {(node.name,): node.in_service for node in nodes}
    yield _gauge("node_in_service", "1 if the node is connected, and neither drained nor down.", "node", serving)
    versions = Counter((node.record.version,) for node in nodes if node.record.responding)
    yield _gauge("agents", "Connected agents by release.", "version", versions)

    cpus, gpus, memory = (Counter({("allocated",): 0, ("free",): 0, ("unavailable",): 0}) for _ in range(3))
    for node in nodes:
        shares = [*node.shares.values(), *node.kept.values()]
        for counts, offered, held, free in (
            (cpus, node.record.cpus, sum(len(share.cpus) for share in shares), len(node.pool.free_cpus)),
            (gpus, len(node.record.gpus), sum(len(share.gpus) for share in shares), len(node.pool.free_gpus)),
            (memory, node.record.memory_mb, sum(share.memory_mb for share in shares), node.pool.free_memory_mb),
        ):
            usable = max(0, free) if node.in_service else 0
            counts.update({("allocated",): held, ("free",): usable, ("unavailable",): max(0, offered - held - usable)})
    yield _gauge("cpus", "CPUs by use.", "use", cpus)
    yield _gauge("gpus", "GPUs by use.", "use", gpus)
    yield _gauge("memory_bytes", "Memory by use.", "use", {use: size * _MEGABYTE for use, size in memory.items()})


def _of_work(vitals: Vitals) -> Iterator[Metric]:
    yield CounterMetricFamily("stoker_submissions", "Jobs and arrays submitted.", vitals.job_events["submitted"])
    yield CounterMetricFamily("stoker_job_starts", "Attempts started.", vitals.job_events["started"])
    ends = CounterMetricFamily("stoker_job_ends", "Attempts ended, by state.", labels=["state"])
    for state, count in sorted(vitals.ends.items()):
        ends.add_metric([State.Name(state)], count)
    yield ends
    yield CounterMetricFamily("stoker_failed_batches", "Batches that were not committed.", vitals.failed_batches)
    bounds = [*map(str, BATCH_BOUNDS_SECONDS), "+Inf"]
    buckets = [(bound, sum(vitals.batches[: index + 1])) for index, bound in enumerate(bounds)]
    about = "Time to apply a batch of events, schedule and commit."
    yield HistogramMetricFamily("stoker_batch_seconds", about, buckets, vitals.batch_seconds)


def _state(node: NodeState) -> str:
    record = node.record
    if record.down or not record.responding:
        return "down" if record.down else "unreachable"
    return "drained" if record.drain else "busy" if node.shares else "idle"


def _gauge(name: str, about: str, labels: str, values: Mapping[Any, float]) -> Metric:
    """`values` is keyed by tuples of the labels' values."""
    gauge = GaugeMetricFamily(f"stoker_{name}", about, labels=labels.split())
    for label_values, value in values.items():
        gauge.add_metric(label_values, float(value))
    return gauge
