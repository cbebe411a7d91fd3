"""The ports that `stoker up` chose for a cluster.

They are kept apart from stoker.toml, which is the user's to edit or replace, and whose own ports win.
"""

from dataclasses import replace
from pathlib import Path

from stoker.config import toml
from stoker.config.model import Config, ControllerConfig
from stoker.config.writer import render
from stoker.files import write_durably
from stoker.layout import Layout

NEVER_SECONDS = 3650 * 24 * 3600


def load_config(layout: Layout) -> Config:
    defaults = toml.load(ports_file(layout)).controller
    config = toml.load(layout.config, defaults)
    if config.personal and has_chosen_ports(layout):
        # Nothing restarts this agent but its user, perhaps days later, and its jobs have no other node to go to.
        return toml.load(layout.config, replace(defaults, node_timeout_seconds=NEVER_SECONDS))
    return config


def has_chosen_ports(layout: Layout) -> bool:
    return ports_file(layout).exists()


def keep_ports(layout: Layout, port: int, node_port: int) -> None:
    chosen = Config(controller=ControllerConfig(port=port, node_port=node_port))
    write_durably(ports_file(layout), render(chosen).encode(), mode=0o644)


def ports_file(layout: Layout) -> Path:
    return layout.root / "ports.toml"
