"""The ports that `stoker up` chose for a cluster.

They are kept apart from stoker.toml, which is the user's to edit or replace, and whose own ports win.
"""

from pathlib import Path

from stoker.config import toml
from stoker.config.model import Config, ControllerConfig
from stoker.config.writer import render
from stoker.files import write_durably
from stoker.layout import Layout


def load_config(layout: Layout) -> Config:
    return toml.load(layout.config, toml.load(_path(layout)).controller)


def has_chosen_ports(layout: Layout) -> bool:
    return _path(layout).exists()


def keep_ports(layout: Layout, port: int, node_port: int) -> None:
    chosen = Config(controller=ControllerConfig(port=port, node_port=node_port))
    write_durably(_path(layout), render(chosen).encode(), mode=0o644)


def _path(layout: Layout) -> Path:
    return layout.root / "ports.toml"
