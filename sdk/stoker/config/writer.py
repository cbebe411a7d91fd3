"""Writing a configuration as the shortest stoker.toml that gives it."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from stoker import hostlist
from stoker.config import keys
from stoker.config.model import (
    Config,
    MachineConfig,
    NodeConfig,
    PartitionConfig,
    SwitchConfig,
    VolumeConfig,
    WebhookConfig,
)


def render(config: Config) -> str:
    return "\n".join("".join(f"{line}\n" for line in table) for table in _tables(config) if table)


def _tables(config: Config) -> Iterator[list[str]]:
    partitions = () if config.partitions == Config.partitions else config.partitions
    yield _changes(config, Config(personal=not config.nodes and not partitions, enforce=not config.personal), "")
    for heading, table, defaults in (
        ("[controller]", config.controller, Config.controller),
        ("[jobs]", config.jobs, Config.jobs),
        ("[access]", config.access, Config.access),
        ("[limits]", config.limits, Config.limits),
        ("[containers]", config.containers, Config.containers),
        ("[health]", config.health, Config.health),
        ("[sharing]", config.sharing, Config.sharing),
        ("[prices]", config.prices, Config.prices),
        ("[artifacts]", config.artifacts, Config.artifacts),
    ):
        if lines := _changes(table, defaults, heading):
            yield [heading, *lines]
    for machine in config.machines:
        yield ["[[machines]]", *_changes(machine, MachineConfig(""), "[[machines]]")]
    for volume in config.volumes:
        yield ["[[volumes]]", *_changes(volume, VolumeConfig("", ""), "[[volumes]]")]
    for webhook in config.webhooks:
        yield ["[[webhooks]]", *_changes(webhook, WebhookConfig("", ""), "[[webhooks]]")]
    for alike, nodes in groupby(config.nodes, key=lambda node: replace(node, name="")):
        names = hostlist.fold([node.name for node in nodes])
        yield ["[[nodes]]", _line("name", names), *_changes(alike, NodeConfig(""), "[[nodes]]")]
    for switch in config.switches:
        yield ["[[switches]]", *_changes(switch, SwitchConfig(""), "[[switches]]")]
    for partition in partitions:
        implied = PartitionConfig("", default=len(partitions) == 1)
        yield ["[[partitions]]", *_changes(partition, implied, "[[partitions]]")]
    if config.licenses:
        yield ["[licenses]", *(_line(name, count) for name, count in config.licenses.items())]


def _changes(table: object, defaults: object, heading: str) -> list[str]:
    return [
        _line(key, kind.write(getattr(table, field)))
        for key, (field, kind) in keys.TABLES[heading].items()
        if getattr(table, field) != getattr(defaults, field)
    ]


def _line(key: str, value: object) -> str:
    # For printable text, whole numbers, flags and lists of them, JSON is valid TOML.
    name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key)
    if isinstance(value, dict):
        return f"{name} = {{ {', '.join(_line(*item) for item in value.items())} }}"
    return f"{name} = {json.dumps(value, ensure_ascii=False)}"
