"""`stoker controller`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stoker.config.editing import with_host
from stoker.config.ports import load_config
from stoker.config.source import read_text
from stoker.files import write_durably
from stoker.layout import Layout
from stoker.text import encode
from stoker_cli.admin import folders, pairing
from stoker_cli.admin.messages import say
from stoker_cli.admin.processes import controller_command

_FIRST_CONFIG = """\
# `stoker reload` applies a change to this file. docs/configuration.md lists every key.
personal = false
"""


def controller(
    directory: folders.ServiceDirectory = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="How other machines reach this one. It is kept in DIR/stoker.toml.")
    ] = "",
    join: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Be the second controller, with what `stoker standby` wrote.")
    ] = None,
    setup_only: Annotated[
        bool, typer.Option("--setup-only", help="Exit once DIR is ready, and leave the running to systemd.")
    ] = False,
) -> None:
    """Run the controller in the foreground, configured by DIR/stoker.toml."""
    layout = folders.service_layout(directory)
    folders.make_folder(layout)
    if join:
        pairing.accept(layout, join)
    if host:
        _keep_host(layout, host)
    folders.prepare_for_daemon(layout)
    if setup_only:
        say(f"{layout.root} is ready for a controller at {load_config(layout).controller.address}.")
        return
    command = controller_command(layout)
    os.execv(command[0], command)


def _keep_host(layout: Layout, host: str) -> None:
    if load_config(layout).controller.host != host:
        text = read_text(layout.config) if layout.config.exists() else _FIRST_CONFIG
        write_durably(layout.config.resolve(), encode(with_host(text, host)))
