"""The cluster's own settings and its partitions, and the conversion as a whole."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stoker import hostlist, licenses
from stoker.config import keys, toml, values
from stoker.config.model import Config, ControllerConfig, JobsConfig, NodeConfig, PartitionConfig
from stoker.config.slurm import entries, power, sharing
from stoker.config.slurm.entries import Entry, Omissions, Translations
from stoker.config.slurm.nodes import GpuTypes, convert_nodes
from stoker.config.slurm.switches import convert_switches
from stoker.config.slurm.syntax import Setting, read_lines
from stoker.config.writer import render
from stoker.errors import StokerError
from stoker.text import legible
from stoker.units import parse_count

# A line that begins with one of these is about that one thing, not about the cluster.
_HEADINGS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")

_CLUSTER: Translations = {
    "ClusterName": ("name", str.lower),
    "TaskPlugin": ("enforce", lambda plugins: "cgroup" in plugins.lower()),
}
_CONTROLLER: Translations = {
    # Slurm's 0 means never.
    "SlurmdTimeout": ("node_timeout", lambda text: entries.seconds(text) if parse_count(text) else "3650d"),
    "MailProg": ("mail_program", str),
}
_JOBS: Translations = {
    "FirstJobId": ("first_id", parse_count),
    "MaxArraySize": ("max_array_size", parse_count),
    "KillWait": ("kill_wait", entries.seconds),
    "DefMemPerCPU": ("default_memory_per_cpu", entries.megabytes),
    "JobRequeue": ("requeue", entries.yes_or_no),
    "SchedulerType": ("backfill", lambda plugin: "backfill" in plugin.lower()),
    "Prolog": ("prolog", str),
    "Epilog": ("epilog", str),
    "UnkillableStepTimeout": ("unkillable_timeout", entries.seconds),
    "PrologEpilogTimeout": ("hook_timeout", entries.seconds),
}
_PARTITION: Translations = {
    "Default": ("default", entries.yes_or_no),
    "State": ("state", str),
    "MaxTime": ("max_time", entries.time_limit),
    "DefaultTime": ("default_time", entries.time_limit),
    "MaxNodes": ("max_nodes", entries.count_or_unlimited),
    "DefMemPerCPU": ("default_memory_per_cpu", entries.megabytes),
    "PriorityTier|Priority": ("priority_tier", parse_count),
}
# Where Stoker has only one behaviour: the values that ask for it, and what to say of the others.
_FIXED = {
    "SelectType": ("(select/)?cons_t?res", "jobs share nodes unless they ask for --exclusive"),
    "SelectTypeParameters": ("cr_cpu_memory", "Stoker counts every hardware thread as a CPU, and counts memory"),
    "GresTypes": ("(gpu|shard|,)*", "GPUs and their shards are the only generic resources"),
    "TopologyPlugin": ("(topology/)?(tree|none|flat|default)", "switches form a tree"),
    "MpiDefault": ("(mpi/)?none", "give srun --mpi=pmi2"),
    "SwitchType": ("(switch/)?none", "Stoker has no plugins"),
    **sharing.FIXED,
}
_FIXED_IN_PARTITIONS = {
    "OverSubscribe|Shared": ("no", "no two jobs share a CPU, and --exclusive asks for whole nodes"),
    "AllowGroups": ("all", "EVERY USER may submit to every partition"),
    "AllowAccounts": ("all", "EVERY ACCOUNT may submit to every partition"),
}
_POOLS_ADVICE = "To start and stop these nodes on demand, take them and any partition of that name out above, and run:"


@dataclass(frozen=True)
class Conversion:
    config: Config
    # One line for each setting that was not carried over: where it is, and why.
    omissions: list[str]
    # The commands that put its power saving into effect.
    pools: Sequence[str] = ()

    def text(self) -> str:
        """The stoker.toml, with the omissions as its closing comment."""
        comments = "".join(f"#   {line}\n" for line in self.omissions)
        pools = "".join(f"#   {legible(command)}\n" for command in self.pools)
        endings = (comments and f"\n# Not carried over:\n{comments}", pools and f"\n# {_POOLS_ADVICE}\n{pools}")
        return render(self.config) + "".join(endings)


@hostlist.rationed()
def convert(path: Path) -> Conversion:
    """The gres.conf and topology.conf beside `path` are read too."""
    lines, omissions = read_lines(path), Omissions()
    gpu_types = GpuTypes(path.with_name("gres.conf"), omissions)
    nodes: dict[str, NodeConfig] = {}
    in_cloud: list[str] = []
    for heading, entry in _entries(lines, "nodename", omissions):
        state = entry.take("State")
        if state and state.value.lower() not in ("unknown", "idle"):
            omissions.add(state, "a node is up once its agent runs; `scontrol update` drains it")
        for node in convert_nodes(heading, entry, gpu_types, omissions):
            if state and state.value.lower() == "cloud":
                in_cloud.append(node.name)
            if nodes.setdefault(node.name, node) is not node:
                raise heading.refusal(f"node {node.name} is declared more than once")
        if len(nodes) > hostlist.MAX_HOSTS:
            raise heading.refusal(f"at most {hostlist.MAX_HOSTS} nodes can be declared")
    if not nodes:
        raise StokerError(legible(f"{path} has no NodeName line: is it a slurm.conf?"))
    settings = [setting for line in lines if line[0].name not in _HEADINGS for setting in line]
    partitions = _partitions(lines, nodes, omissions) or Config.partitions
    pools = power.advise(settings, nodes, in_cloud, partitions, omissions)
    config = replace(
        _cluster(settings, omissions),
        nodes=tuple(nodes.values()),
        switches=convert_switches(path.with_name("topology.conf"), omissions),
        partitions=partitions,
    )
    for heading, *_ in lines:
        if heading.name in ("downnodes", "frontendname"):
            omissions.add(heading, "a node is up once its agent runs; `scontrol update` drains it")
    try:
        return Conversion(toml.parse(render(config)), omissions.lines(), pools)
    except StokerError as error:
        raise StokerError(legible(f"{path}: {error}")) from None


def _entries(lines: list[list[Setting]], name: str, omissions: Omissions) -> Iterator[tuple[Setting, Entry]]:
    """One named DEFAULT gives defaults to those after it."""
    defaults: list[Setting] = []
    for heading, *settings in lines:
        if heading.name == name and heading.value.upper() == "DEFAULT":
            defaults += settings
        elif heading.name == name:
            yield heading, Entry([*defaults, *settings], omissions)


def _cluster(settings: list[Setting], omissions: Omissions) -> Config:
    hosts = [setting for setting in settings if setting.name == "slurmctldhost"]
    for backup in hosts[1:]:
        omissions.add(backup, "a cluster has one controller")
    entry = Entry((setting for setting in settings if setting not in hosts[1:]), omissions)
    for name in ("prolog", "epilog"):
        for earlier in [setting for setting in settings if setting.name == name][:-1]:
            omissions.add(earlier, f"a cluster has one {name}; call this from it")
    controller = ControllerConfig(**entry.translate(_CONTROLLER, keys.CONTROLLER))
    if host := entry.take("SlurmctldHost", "ControlAddr", "ControlMachine"):
        address = host.read(_controller_address)
        if not ControllerConfig(listen=address).is_loopback:
            controller = replace(controller, listen="[::]" if ":" in address else "0.0.0.0", host=address)
    counts = entry.take("Licenses")
    config = Config(
        **entry.translate(_CLUSTER, keys.CLUSTER),
        personal=False,
        controller=controller,
        jobs=JobsConfig(**entry.translate(_JOBS, keys.JOBS)),
        sharing=sharing.convert_sharing(entry, omissions),
        licenses=counts.read(licenses.parse) if counts else {},
    )
    _compare_with_fixed(entry, _FIXED, omissions)
    entry.omit_the_rest()
    return config


def _controller_address(text: str) -> str:
    """From "name" or "name(address)"."""
    address = text.rpartition("(")[2].removesuffix(")")
    return str(values.HOST.read(f"[{address}]" if ":" in address else address))


def _partitions(
    lines: list[list[Setting]], nodes: dict[str, NodeConfig], omissions: Omissions
) -> tuple[PartitionConfig, ...]:
    node_sets = _node_sets(lines, nodes, omissions)
    partitions: list[PartitionConfig] = []
    for heading, entry in _entries(lines, "partitionname", omissions):
        partition = PartitionConfig(
            heading.read(values.NAME.read),
            nodes=_members(entry.take("Nodes"), nodes, node_sets),
            **entry.translate(_PARTITION, keys.PARTITION),
            **sharing.partition_fields(entry, omissions),
        )
        _compare_with_fixed(entry, _FIXED_IN_PARTITIONS, omissions)
        entry.omit_the_rest()
        if partition.default:
            # In Slurm the last one that claims it is the default.
            partitions = [replace(earlier, default=False) for earlier in partitions]
        partitions.append(partition)
    return tuple(partitions)


def _node_sets(lines: list[list[Setting]], nodes: dict[str, NodeConfig], omissions: Omissions) -> dict[str, list[str]]:
    node_sets = {}
    for heading, entry in _entries(lines, "nodeset", omissions):
        members, feature = _members(entry.take("Nodes"), nodes, {}), entry.take("Feature")
        featured = [name for name, node in nodes.items() if feature and feature.value in node.features]
        node_sets[heading.value] = [*(nodes if members is None else members), *featured]
        entry.omit_the_rest()
    return node_sets


def _members(
    setting: Setting | None, nodes: dict[str, NodeConfig], node_sets: dict[str, list[str]]
) -> tuple[str, ...] | None:
    """None stands for every node."""
    if not setting:
        return ()
    if setting.value.upper() == "ALL":
        return None
    members = [
        member for name in dict.fromkeys(setting.read(hostlist.expand)) for member in node_sets.get(name, [name])
    ]
    if unknown := [member for member in members if member not in nodes]:
        raise setting.refusal(f"no NodeName line declares {unknown[0]}")
    return tuple(dict.fromkeys(members))


def _compare_with_fixed(entry: Entry, fixed: dict[str, tuple[str, str]], omissions: Omissions) -> None:
    for spellings, (ours, difference) in fixed.items():
        setting = entry.take(*spellings.split("|"))
        if setting and not re.fullmatch(ours, setting.value.lower()):
            omissions.add(setting, difference)
