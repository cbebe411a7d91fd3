"""Reading stoker.toml."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from stoker import hostlist
from stoker.config import keys, values
from stoker.config.model import (
    AccessConfig,
    ArtifactsConfig,
    Config,
    ContainersConfig,
    ControllerConfig,
    HealthConfig,
    JobsConfig,
    LimitsConfig,
    MachineConfig,
    NodeConfig,
    PartitionConfig,
    PricesConfig,
    SharingConfig,
    SwitchConfig,
    VolumeConfig,
    WebhookConfig,
)
from stoker.config.source import read_text
from stoker.errors import StokerError
from stoker.spelling import nearest
from stoker.text import legible
from stoker.volumes import Store, is_name, parse_uri, parse_volume

_SECTIONS = (
    "controller",
    "jobs",
    "access",
    "limits",
    "containers",
    "health",
    "sharing",
    "prices",
    "artifacts",
    "machines",
    "volumes",
    "webhooks",
    "nodes",
    "switches",
    "partitions",
    "licenses",
)
_QUOTED_CHARACTERS = 80


def load(path: Path, controller_defaults: ControllerConfig = Config.controller) -> Config:
    """The cluster that the file describes. With no file it is the default one."""
    text = read_text(path) if path.exists() or path.is_symlink() else ""
    try:
        return parse(text, controller_defaults)
    except StokerError as error:
        raise StokerError(legible(f"{path}: {error}")) from None


@hostlist.rationed()
def parse(text: str, controller_defaults: ControllerConfig = Config.controller) -> Config:
    document = _document(text)
    _check_keys(document, [*keys.CLUSTER, *_SECTIONS], "")
    cluster = _fields({key: document[key] for key in keys.CLUSTER if key in document}, "")
    nodes, partitions = _nodes(_entries(document, "nodes")), _partitions(_entries(document, "partitions"))
    cluster.setdefault("personal", not nodes and not partitions)
    cluster.setdefault("enforce", not cluster["personal"])
    config = Config(
        **cluster,
        controller=replace(controller_defaults, **_fields(_table(document, "controller"), "[controller]")),
        jobs=JobsConfig(**_fields(_table(document, "jobs"), "[jobs]")),
        access=AccessConfig(**_fields(_table(document, "access"), "[access]")),
        limits=LimitsConfig(**_fields(_table(document, "limits"), "[limits]")),
        containers=ContainersConfig(**_fields(_table(document, "containers"), "[containers]")),
        health=HealthConfig(**_fields(_table(document, "health"), "[health]")),
        sharing=SharingConfig(**_fields(_table(document, "sharing"), "[sharing]")),
        prices=PricesConfig(**_fields(_table(document, "prices"), "[prices]")),
        artifacts=ArtifactsConfig(**_fields(_table(document, "artifacts"), "[artifacts]")),
        machines=_machines(_entries(document, "machines"), partitions or Config.partitions),
        volumes=_volumes(_entries(document, "volumes")),
        webhooks=_webhooks(_entries(document, "webhooks")),
        nodes=nodes,
        switches=_switches(_entries(document, "switches")),
        partitions=partitions or Config.partitions,
        licenses=_licenses(_table(document, "licenses")),
    )
    _check_controller(config.controller)
    _check_partition_volumes(config)
    return config


def _document(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise StokerError(f"{error}: {_shortened(line.strip())}{_syntax_advice(line)}") from None
    except (RecursionError, ValueError):
        raise StokerError("a value is too long or too deeply nested") from None


def _syntax_advice(line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return '; use straight quotes (")'
    if re.match(r"\s*[A-Z]\w+=", line):
        return "; convert a slurm.conf with `stoker import`"
    if re.match(r"\s*\w+\s*=\s*(True|False|TRUE|FALSE|yes|no)\b", line):
        return "; write true or false"
    if re.match(r"\s*\w+\s*=\s*[\w/][^\"']*$", line):
        return "; text, sizes and times go in quotes"
    return ""


def _table(document: dict[str, Any], name: str) -> dict[str, Any]:
    table = document.get(name, {})
    if not isinstance(table, dict):
        raise StokerError(f"{name} is one table: begin it with [{name}]")
    return table


def _entries(document: dict[str, Any], name: str) -> list[dict[str, Any]]:
    tables = document.get(name, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise StokerError(f"{name} is a list of tables: begin each with [[{name}]] and give it a name")
    entries = []
    for number, table in enumerate(tables, 1):
        entries.append(fields := _fields(table, f"[[{name}]]", str(table.get("name", f"number {number}"))))
        if not fields.get("name"):
            raise StokerError(f"[[{name}]] number {number} has no name")
    return entries


def _fields(table: dict[str, Any], heading: str, entry: str = "") -> dict[str, Any]:
    known = keys.TABLES[heading]
    place = f" in {heading} {_shortened(entry)}".rstrip() if heading else ""
    _check_keys(table, known, place)
    return {known[key].field: _value(known[key].kind, key, value, place) for key, value in table.items()}


def _value(kind: values.Kind, key: str, value: object, place: str) -> Any:
    try:
        return kind.read(value)
    except StokerError as error:
        if not kind.quotable:
            raise StokerError(f"{key}{place}: {error}") from None
        shown = str(value).lower() if isinstance(value, bool) else repr(value) if isinstance(value, str) else str(value)
        raise StokerError(f"{_shortened(key)} = {_shortened(shown)}{place}: {error}") from None


def _check_keys(table: dict[str, Any], known: Iterable[str], place: str) -> None:
    choices = list(known)
    for key in table:
        if key in choices:
            continue
        homes = [heading or "the top of the file" for heading, others in keys.TABLES.items() if key in others]
        if homes:
            advice = f"it belongs in {' or '.join(homes)}"
        elif match := nearest(key.lower(), choices):
            advice = f"did you mean {match}?"
        else:
            advice = f"the keys there are {', '.join(choices)}"
        raise StokerError(f"unknown key {_shortened(key)}{place}; {advice}")


def _nodes(entries: list[dict[str, Any]]) -> tuple[NodeConfig, ...]:
    if sum(len(entry["name"]) for entry in entries) > hostlist.MAX_HOSTS:
        raise StokerError(f"[[nodes]] may declare at most {hostlist.MAX_HOSTS} nodes")
    nodes = tuple(NodeConfig(**entry | {"name": name}) for entry in entries for name in entry["name"])
    _check_unique("node", (node.name for node in nodes))
    return nodes


def _switches(entries: list[dict[str, Any]]) -> tuple[SwitchConfig, ...]:
    if lacking := next((entry["name"] for entry in entries if not entry.get("nodes")), None):
        raise StokerError(f"[[switches]] {lacking} has no nodes; list all that are below it")
    _check_unique("switch", (entry["name"] for entry in entries))
    return tuple(SwitchConfig(**entry) for entry in entries)


def _partitions(entries: list[dict[str, Any]]) -> tuple[PartitionConfig, ...]:
    if len(entries) == 1:
        entries[0].setdefault("default", True)
    partitions = tuple(PartitionConfig(**entry) for entry in entries)
    _check_unique("partition", (partition.name for partition in partitions))
    if len(defaults := [partition.name for partition in partitions if partition.default]) > 1:
        raise StokerError(f"only one partition can be the default, not both {defaults[0]} and {defaults[1]}")
    for partition in partitions:
        if 0 < partition.max_time_minutes < partition.default_time_minutes:
            raise StokerError(f"default_time in [[partitions]] {partition.name} is longer than its max_time")
    return partitions


def _machines(entries: list[dict[str, Any]], partitions: Iterable[PartitionConfig]) -> tuple[MachineConfig, ...]:
    machines = tuple(MachineConfig(**entry) for entry in entries)
    _check_unique("machine type", (machine.name.lower() for machine in machines))
    names = [partition.name for partition in partitions]
    for machine in machines:
        if machine.partition and machine.partition not in names:
            raise StokerError(
                f"partition in [[machines]] {machine.name}: there is no {machine.partition}, only {', '.join(names)}"
            )
    return machines


def _volumes(entries: list[dict[str, Any]]) -> tuple[VolumeConfig, ...]:
    for entry in entries:
        place = f"[[volumes]] {entry['name']}"
        if "uri" not in entry:
            raise StokerError(f"{place} has no uri")
        if entry.get("credentials_file") and not isinstance(parse_uri(entry["uri"]), Store):
            raise StokerError(f"credentials_file in {place} is only for a bucket or an rclone remote")
    _check_unique("volume", (entry["name"] for entry in entries))
    return tuple(VolumeConfig(**entry) for entry in entries)


def _webhooks(entries: list[dict[str, Any]]) -> tuple[WebhookConfig, ...]:
    if lacking := next((entry["name"] for entry in entries if "url" not in entry), None):
        raise StokerError(f"[[webhooks]] {lacking} has no url")
    _check_unique("webhook", (entry["name"] for entry in entries))
    return tuple(WebhookConfig(**entry) for entry in entries)


def _check_partition_volumes(config: Config) -> None:
    named = {volume.name: volume for volume in config.volumes}
    for partition in config.partitions:
        place = f"volumes in [[partitions]] {partition.name}"
        for name in filter(is_name, (parse_volume(text).source for text in partition.volumes)):
            if name not in named:
                advice = f"did you mean {match}?" if (match := nearest(name, named)) else "declare it in [[volumes]]"
                raise StokerError(f"{place}: there is no volume {name}; {advice}")
            if named[name].users:
                raise StokerError(f"{place}: {name} is for some users only, and every job there would have it")


def _licenses(table: dict[str, Any]) -> dict[str, int]:
    place = " in [licenses]"
    return {
        _value(values.NAME, "name", name, place): _value(keys.LICENSE_COUNT, name, count, place)
        for name, count in table.items()
    }


def _check_unique(noun: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise StokerError(f"{noun} {name} is declared more than once")


def _check_controller(controller: ControllerConfig) -> None:
    if controller.port == controller.node_port:
        raise StokerError("port and node_port in [controller] must differ")
    if controller.listen in ("0.0.0.0", "[::]") and not controller.host:
        raise StokerError("[controller] listens on every address, so it needs host: the name by which nodes reach it")
    if controller.peer in (controller.own_host, "0.0.0.0", "[::]"):
        raise StokerError("peer in [controller] must be the name by which nodes reach the other controller")


def _shortened(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}..."
