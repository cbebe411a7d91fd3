"""The cluster as sinfo and scontrol show it."""

from stoker.config.model import Config
from stoker.jobs import has_ended
from stoker.times import format_clock
from stoker_protos.cluster_pb2 import Node
from stoker_protos.controller_pb2 import ClusterView
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.sharing import preemption


def describe(cluster: Cluster, *, with_retained: bool = False) -> ClusterView:
    config = cluster.config
    view = ClusterView(
        name=config.name, partitions=cluster.partitions.values(), reservations=cluster.reservations.values()
    )
    view.nodes.extend(node.record for node in cluster.in_order(cluster.nodes))
    shown = {node.name: node for node in view.nodes}
    for name, node in shown.items():
        _add_load(cluster, cluster.nodes[name], node)
        if node.HasField("inventory"):
            del node.inventory.images[:]
            if not with_retained:
                del node.inventory.retained[:]
    for partition in cluster.partitions.values():
        for name in partition.nodes:
            shown[name].partitions.append(partition.name)
    for partition in view.partitions:
        mode, partition.grace_seconds, _ = preemption.terms(cluster, "", partition.name)
        partition.preempt_mode = mode.upper() if preemption.is_on(cluster) else "OFF"
    for reservation in cluster.reservations.values():
        if reservation.starts_at <= cluster.now:
            for node in (shown[name] for name in reservation.nodes if name in shown):
                node.reservation = reservation.name
                node.maintenance |= "MAINT" in reservation.flags
    for name, total in config.licenses.items():
        view.licenses.add(name=name, total=total, used=cluster.licenses_in_use[name])
    for name, value in sorted(
        (_settings(config) | _sharing_settings(cluster) | {"NEXT_JOB_ID": cluster.next_job_id}).items()
    ):
        view.settings.add(name=name, value="(null)" if value == "" else str(value))
    return view


def _add_load(cluster: Cluster, node: NodeState, shown: Node) -> None:
    shares = node.shares.values()
    shown.allocated_cpus = sum(len(share.cpus) for share in shares)
    shown.allocated_memory_mb = sum(share.memory_mb for share in shares)
    held = [gpu for share in (*shares, *node.kept.values()) for gpu in share.gpus]
    taken = {gpu.uuid or gpu.index for gpu in held}
    shown.allocated_gpus.extend(gpu.index for gpu in shown.gpus if (gpu.uuid or gpu.index) in taken)
    shown.allocated_shards = sum(gpu.held_shards for gpu in held)
    shown.completing = any(has_ended(cluster.jobs[job_id]) for job_id in node.shares)


def _sharing_settings(cluster: Cluster) -> dict[str, object]:
    config, preempts = cluster.config.sharing, preemption.is_on(cluster)
    settings: dict[str, object] = {
        "AccountingStorageEnforce": f"{'associations,' if config.require_association else ''}limits,qos,safe",
        "PreemptMode": config.preempt_mode.upper() if preempts else "OFF",
        "PreemptType": f"preempt/{config.preempt.replace('partition', 'partition_prio') if preempts else 'none'}",
        "PriorityType": "priority/basic",
    }
    if cluster.priorities.is_multifactor:
        settings |= {
            "PriorityDecayHalfLife": format_clock(config.half_life_seconds),
            "PriorityMaxAge": format_clock(config.max_age_seconds),
            "PriorityType": "priority/multifactor",
            "PriorityWeightAge": config.age_weight,
            "PriorityWeightFairShare": config.fair_share_weight,
            "PriorityWeightJobSize": config.size_weight,
            "PriorityWeightQOS": config.qos_weight,
            "PriorityWeightTRES": f"gres/gpu={config.gpus_weight}" if config.gpus_weight else "",
        }
    return settings


def _settings(config: Config) -> dict[str, object]:
    jobs, controller = config.jobs, config.controller
    return {
        "AccountingStorageTRES": "cpu,mem,node,gres/gpu",
        "AccountingStorageType": "accounting_storage/stoker",
        "ClusterName": config.name,
        "DefMemPerCPU": jobs.default_memory_per_cpu_mb or "UNLIMITED",
        "Epilog": jobs.epilog,
        "FirstJobId": jobs.first_id,
        "GresTypes": "gpu",
        "JobRequeue": int(jobs.requeue),
        "KillWait": f"{jobs.kill_wait_seconds} sec",
        "Licenses": ",".join(f"{name}:{count}" for name, count in config.licenses.items()),
        "MailProg": controller.mail_program,
        "MaxArraySize": jobs.max_array_size,
        "MinJobAge": f"{config.limits.history_seconds} sec",
        "MpiDefault": "none",
        "Prolog": jobs.prolog,
        "PrologEpilogTimeout": jobs.hook_timeout_seconds,
        "SchedulerType": "sched/backfill" if jobs.backfill else "sched/builtin",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SlurmctldHost[0]": controller.host or controller.listen,
        "SlurmctldPort": controller.port,
        "SlurmdTimeout": f"{controller.node_timeout_seconds} sec",
        "TaskPlugin": "task/cgroup" if config.enforce else "task/none",
    }
