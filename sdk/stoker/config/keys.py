"""Every key of stoker.toml: the field of the model that it fills, and its kind of value."""

from typing import NamedTuple

from stoker.config import values
from stoker.config.values import Kind, whole_number
from stoker.hangs import HANG_ACTIONS
from stoker.quotas import PREEMPT_MODES


class Key(NamedTuple):
    field: str
    kind: Kind


Table = dict[str, Key]

CLUSTER: Table = {
    "name": Key("name", values.NAME),
    "personal": Key("personal", values.FLAG),
    "enforce": Key("enforce", values.FLAG),
    "placeholders": Key("placeholders", values.FLAG),
}
CONTROLLER: Table = {
    "listen": Key("listen", values.HOST),
    "host": Key("host", values.HOST),
    "port": Key("port", values.PORT),
    "node_port": Key("node_port", values.PORT),
    "node_timeout": Key("node_timeout_seconds", values.TIMEOUT),
    "mail_program": Key("mail_program", values.PROGRAM),
    "certificate_life": Key("certificate_seconds", values.LIFE),
    "metrics": Key("metrics", values.ADDRESS),
    "peer": Key("peer", values.HOST),
    "lease": Key("lease_seconds", values.TIMEOUT),
}
JOBS: Table = {
    "first_id": Key("first_id", whole_number(1)),
    "max_array_size": Key("max_array_size", whole_number(0, 4_000_001)),
    "kill_wait": Key("kill_wait_seconds", values.SECONDS),
    "default_memory_per_cpu": Key("default_memory_per_cpu_mb", values.MEMORY),
    "max_processes": Key("max_processes", whole_number(0, 4_194_304)),
    "requeue": Key("requeue", values.FLAG),
    "retry_delay": Key("retry_delay_seconds", values.SECONDS),
    "max_restarts": Key("max_restarts", whole_number()),
    "backfill": Key("backfill", values.FLAG),
    "max_retain": Key("max_retain_seconds", values.SECONDS),
    "retain_failed": Key("retain_failed_seconds", values.SECONDS),
    "retained_disk": Key("retained_disk_mb", values.MEMORY),
    "retained_jobs": Key("retained_jobs", whole_number()),
    "upload_timeout": Key("upload_timeout_seconds", values.TIMEOUT),
    "prolog": Key("prolog", values.PROGRAM),
    "epilog": Key("epilog", values.PROGRAM),
    "unkillable_timeout": Key("unkillable_timeout_seconds", values.TIMEOUT),
    "hook_timeout": Key("hook_timeout_seconds", values.TIMEOUT),
}
ACCESS: Table = {
    "open": Key("open", values.FLAG),
    "token_lifetime": Key("token_seconds", values.TIMEOUT),
    "max_token_lifetime": Key("max_token_seconds", values.TIMEOUT),
    "console_url": Key("console_url", values.URL),
}
LIMITS: Table = {
    "jobs_per_user": Key("jobs_per_user", whole_number(1)),
    "requests_per_user": Key("requests_per_user", whole_number(1)),
    "shells_per_user": Key("shells_per_user", whole_number(1)),
    "transfers_per_user": Key("transfers_per_user", whole_number(1)),
    "streams_per_user": Key("streams_per_user", whole_number(1)),
    "history": Key("history_seconds", values.SECONDS_OR_UNLIMITED),
    "history_jobs": Key("history_jobs", whole_number()),
    "audit_history": Key("audit_history_seconds", values.SECONDS_OR_UNLIMITED),
}
CONTAINERS: Table = {
    "runtime": Key("runtime", values.RUNTIME),
    "cache": Key("cache_mb", values.MEMORY),
    "pull_timeout": Key("pull_timeout_seconds", values.TIMEOUT),
}
HEALTH: Table = {
    "application_xids": Key("application_xids", values.XIDS),
    "ignored_xids": Key("ignored_xids", values.XIDS),
    "strays": Key("strays", values.one_of("any", "left", "ignore")),
    "idle_after": Key("idle_after_seconds", values.SECONDS),
    "waiting_after": Key("waiting_after_seconds", values.SECONDS),
}
SHARING: Table = {
    "multifactor": Key("multifactor", values.FLAG),
    "age_weight": Key("age_weight", whole_number()),
    "fair_share_weight": Key("fair_share_weight", whole_number()),
    "qos_weight": Key("qos_weight", whole_number()),
    "size_weight": Key("size_weight", whole_number()),
    "gpus_weight": Key("gpus_weight", whole_number()),
    "favor_small": Key("favor_small", values.FLAG),
    "max_age": Key("max_age_seconds", values.TIMEOUT),
    "half_life": Key("half_life_seconds", values.SECONDS_OR_UNLIMITED),
    "require_association": Key("require_association", values.FLAG),
    "preempt": Key("preempt", values.one_of("qos", "partition", "off")),
    "preempt_mode": Key("preempt_mode", values.one_of(*PREEMPT_MODES)),
    "preempt_exempt": Key("preempt_exempt_seconds", values.SECONDS),
}
PRICES: Table = {
    "currency": Key("currency", values.NAME),
    "gpu_hour": Key("gpu_hour", values.AMOUNT),
    "cpu_hour": Key("cpu_hour", values.AMOUNT),
    "gpu_types": Key("gpu_types", values.AMOUNTS_BY_TYPE),
}
ARTIFACTS: Table = {
    "uri": Key("uri", values.URI),
    "credentials_file": Key("credentials_file", values.FILE),
    "quota": Key("quota_mb", values.MEMORY),
    "expiry": Key("expiry_seconds", values.SECONDS_OR_UNLIMITED),
    "max_snapshot": Key("max_snapshot_mb", values.MEMORY),
}
MACHINE: Table = {
    "name": Key("name", values.NAME),
    "description": Key("description", values.LINE),
    "cpus": Key("cpus", whole_number(0, 65535)),
    "memory": Key("memory_mb", values.MEMORY),
    "gpus": Key("gpus", values.LIKE_GPUS),
    "partition": Key("partition", values.NAME),
}
VOLUME: Table = {
    "name": Key("name", values.NAME),
    "uri": Key("uri", values.URI),
    "read_only": Key("read_only", values.FLAG),
    "credentials_file": Key("credentials_file", values.FILE),
    "users": Key("users", values.USERS),
}
WEBHOOK: Table = {
    "name": Key("name", values.NAME),
    "url": Key("url", values.URL),
    "users": Key("users", values.USERS),
    "with_output": Key("with_output", values.FLAG),
}
NODE: Table = {
    "name": Key("name", values.HOSTS),
    "cpus": Key("cpus", whole_number(0, 65535)),
    "memory": Key("memory_mb", values.MEMORY),
    "gpus": Key("gpus", values.GPUS),
    "features": Key("features", values.FEATURES),
    "weight": Key("weight", whole_number()),
    "shards_per_gpu": Key("shards_per_gpu", whole_number(0, 1024)),
}
SWITCH: Table = {
    "name": Key("name", values.NAME),
    "nodes": Key("nodes", values.HOSTS),
}
PARTITION: Table = {
    "name": Key("name", values.NAME),
    "nodes": Key("nodes", values.HOSTS),
    "default": Key("default", values.FLAG),
    "state": Key("state", values.one_of("up", "down", "drain", "inactive")),
    "max_time": Key("max_time_minutes", values.TIME_LIMIT),
    "default_time": Key("default_time_minutes", values.TIME_LIMIT),
    "max_nodes": Key("max_nodes", whole_number()),
    "default_memory_per_cpu": Key("default_memory_per_cpu_mb", values.MEMORY),
    "default_gpus_per_node": Key("default_gpus_per_node", whole_number(0, values.MAX_GPUS_PER_NODE)),
    "priority_tier": Key("priority_tier", whole_number(0, 65535)),
    "preempt_mode": Key("preempt_mode", values.one_of(*PREEMPT_MODES)),
    "grace_time": Key("grace_seconds", values.SECONDS),
    "gpu_weight": Key("gpu_weight", values.AMOUNT),
    "cpu_weight": Key("cpu_weight", values.AMOUNT),
    "volumes": Key("volumes", values.VOLUMES),
    "on_hang": Key("on_hang", values.one_of(*HANG_ACTIONS)),
    "max_retain": Key("max_retain_seconds", values.SECONDS),
}
LICENSE_COUNT = whole_number()

# By their headings in the file.
TABLES = {
    "": CLUSTER,
    "[controller]": CONTROLLER,
    "[jobs]": JOBS,
    "[access]": ACCESS,
    "[limits]": LIMITS,
    "[containers]": CONTAINERS,
    "[health]": HEALTH,
    "[sharing]": SHARING,
    "[prices]": PRICES,
    "[artifacts]": ARTIFACTS,
    "[[machines]]": MACHINE,
    "[[volumes]]": VOLUME,
    "[[webhooks]]": WEBHOOK,
    "[[nodes]]": NODE,
    "[[switches]]": SWITCH,
    "[[partitions]]": PARTITION,
}
