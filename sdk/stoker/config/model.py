"""A cluster's configuration. Each dataclass is a TOML table, and each field a key with its default."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class GpuGroup:
    type: str
    count: int


@dataclass(frozen=True)
class NodeConfig:
    """What is declared of a node. What is left out, its agent finds."""

    name: str
    cpus: int | None = None
    memory_mb: int | None = None
    gpus: tuple[GpuGroup, ...] | None = None
    features: tuple[str, ...] = ()
    weight: int = 1
    # Each GPU may also go to several jobs at once, in so many parts.
    shards_per_gpu: int = 0


@dataclass(frozen=True)
class SwitchConfig:
    name: str
    # All below it, also those that hang from a lower switch.
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PartitionConfig:
    name: str
    # None for every node, also those that join later.
    nodes: tuple[str, ...] | None = None
    default: bool = False
    state: str = "up"
    # In these, 0 means no limit or no default.
    max_time_minutes: int = 0
    default_time_minutes: int = 0
    max_nodes: int = 0
    default_memory_per_cpu_mb: int = 0
    default_gpus_per_node: int = 0
    priority_tier: int = 1
    # For its own jobs, when they are preempted by partition. An empty mode is that of [sharing].
    preempt_mode: str = ""
    grace_seconds: int = 0
    # What a second of each counts as, for fair share.
    gpu_weight: float = 1
    cpu_weight: float = 0.01
    # As --volume takes them.
    volumes: tuple[str, ...] = ()
    # None for that of [jobs].
    max_retain_seconds: int | None = None
    # For jobs without --on-hang.
    on_hang: str = "flag"


@dataclass(frozen=True)
class VolumeConfig:
    name: str
    uri: str
    read_only: bool = False
    credentials_file: str = ""
    # Empty for everyone.
    users: tuple[str, ...] = ()


@dataclass(frozen=True)
class WebhookConfig:
    name: str
    # It often holds the secret.
    url: str = field(repr=False)
    # Empty for everyone.
    users: tuple[str, ...] = ()
    # Send a failed job's last lines too, to whoever reads there.
    with_output: bool = False


@dataclass(frozen=True)
class MachineConfig:
    """What --machine asks of each node. What is 0 or empty is left to the job."""

    name: str
    description: str = ""
    cpus: int = 0
    memory_mb: int = 0
    gpus: GpuGroup = GpuGroup("", 0)
    partition: str = ""


@dataclass(frozen=True)
class ArtifactsConfig:
    # Empty for a folder beside the controller's store.
    uri: str = ""
    credentials_file: str = ""
    # In these, 0 means no limit. The quota is for each user.
    quota_mb: int = 100 * 1024
    expiry_seconds: int = 90 * 24 * 3600
    max_snapshot_mb: int = 2048


@dataclass(frozen=True)
class ContainersConfig:
    runtime: str = ""
    cache_mb: int = 100 * 1024
    pull_timeout_seconds: int = 3600


@dataclass(frozen=True)
class HealthConfig:
    # Xids that blame the job and leave the GPU in service, and those that mean nothing.
    application_xids: tuple[int, ...] = (13, 31, 43, 45, 68, 109)
    ignored_xids: tuple[int, ...] = ()
    # Empty for "left" on a personal cluster, whose owner may use its GPUs without asking, and otherwise "any".
    strays: str = ""
    # The watchdog's times; 0 for never.
    idle_after_seconds: int = 1800
    waiting_after_seconds: int = 300


@dataclass(frozen=True)
class ControllerConfig:
    # The address that the controller listens on; `host` is how others reach it, if that differs.
    listen: str = "127.0.0.1"
    host: str = ""
    port: int = 7817
    node_port: int = 7818
    node_timeout_seconds: int = 300
    mail_program: str = ""
    certificate_seconds: int = 30 * 24 * 3600
    # HOST:PORT for /metrics and /health; empty for neither.
    metrics: str = ""
    # The `host` of a second controller, which has the same ports and the same database.
    peer: str = ""
    lease_seconds: int = 5

    @property
    def own_host(self) -> str:
        return self.host or self.listen

    @property
    def address(self) -> str:
        """With a peer it is two, with a comma between, and is the same on both machines."""
        return self._at(self.port)

    @property
    def nodes_address(self) -> str:
        return self._at(self.node_port)

    def _at(self, port: int) -> str:
        return ",".join(f"{host}:{port}" for host in sorted({self.own_host, self.peer} - {""}))

    @property
    def is_loopback(self) -> bool:
        """No other machine can reach it."""
        return self.listen in ("localhost", "[::1]") or self.listen.startswith("127.")


@dataclass(frozen=True)
class JobsConfig:
    first_id: int = 1
    max_array_size: int = 1_000_001
    kill_wait_seconds: int = 30
    unkillable_timeout_seconds: int = 60
    # 0 gives a job memory in proportion to its share of each node's CPUs.
    default_memory_per_cpu_mb: int = 0
    # On each node, threads included. 0 is in proportion, as for memory.
    max_processes: int = 0
    requeue: bool = True
    # The wait before the first of --retries, and how often a job may go on from its time limit.
    retry_delay_seconds: int = 10
    max_restarts: int = 100
    backfill: bool = True
    max_retain_seconds: int = 7 * 24 * 3600
    # For a failed job that asked for no window, and each node's budget for those.
    retain_failed_seconds: int = 3600
    retained_disk_mb: int = 20 * 1024
    retained_jobs: int = 100
    upload_timeout_seconds: int = 3600
    prolog: str = ""
    epilog: str = ""
    hook_timeout_seconds: int = 300


@dataclass(frozen=True)
class AccessConfig:
    # Every user whom a node vouches for may use the cluster, and not only those who have been added.
    open: bool = True
    token_seconds: int = 30 * 24 * 3600
    max_token_seconds: int = 365 * 24 * 3600
    # Where users reach a shared web console.
    console_url: str = ""


@dataclass(frozen=True)
class LimitsConfig:
    jobs_per_user: int = 1_000_000
    requests_per_user: int = 20_000
    # These three are for each node.
    shells_per_user: int = 256
    transfers_per_user: int = 256
    streams_per_user: int = 8192
    # In these, 0 means no limit.
    history_seconds: int = 400 * 24 * 3600
    history_jobs: int = 10_000_000
    audit_history_seconds: int = 0


@dataclass(frozen=True)
class SharingConfig:
    # None turns it on once there are accounts or QOS. Off, it is first come, first served.
    multifactor: bool | None = None
    age_weight: int = 1000
    fair_share_weight: int = 10_000
    qos_weight: int = 10_000
    size_weight: int = 0
    gpus_weight: int = 0
    favor_small: bool = False
    max_age_seconds: int = 7 * 24 * 3600
    # 0 keeps usage for ever.
    half_life_seconds: int = 7 * 24 * 3600
    require_association: bool = False
    preempt: str = "qos"
    preempt_mode: str = "requeue"
    preempt_exempt_seconds: int = 0


@dataclass(frozen=True)
class PricesConfig:
    currency: str = ""
    gpu_hour: float = 0
    cpu_hour: float = 0
    # By type, in place of `gpu_hour`.
    gpu_types: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class Config:
    name: str = "stoker"
    # Someone's own machine: unknown partitions, GPU types and the like are taken as its own.
    # Unless it is set, a cluster is personal while it declares neither nodes nor partitions.
    personal: bool = True
    # Hold jobs to their CPUs, memory and GPUs. Unless it is set, on every cluster but a personal one.
    enforce: bool = False
    # Let nodes declare more than their machines have; missing GPUs are then placeholders.
    placeholders: bool = False
    controller: ControllerConfig = ControllerConfig()
    jobs: JobsConfig = JobsConfig()
    access: AccessConfig = AccessConfig()
    limits: LimitsConfig = LimitsConfig()
    containers: ContainersConfig = ContainersConfig()
    health: HealthConfig = HealthConfig()
    sharing: SharingConfig = SharingConfig()
    prices: PricesConfig = PricesConfig()
    artifacts: ArtifactsConfig = ArtifactsConfig()
    machines: tuple[MachineConfig, ...] = ()
    volumes: tuple[VolumeConfig, ...] = ()
    webhooks: tuple[WebhookConfig, ...] = ()
    nodes: tuple[NodeConfig, ...] = ()
    switches: tuple[SwitchConfig, ...] = ()
    partitions: tuple[PartitionConfig, ...] = (PartitionConfig("main", default=True),)
    licenses: dict[str, int] = field(default_factory=dict)
