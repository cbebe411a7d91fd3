"""The file that makes a second controller: the first's key, the way to its database, and its configuration."""

import json
import os
from pathlib import Path

from stoker.config import toml
from stoker.config.editing import with_host, with_settings
from stoker.config.model import ControllerConfig
from stoker.config.ports import load_config
from stoker.config.source import read_text
from stoker.config.values import HOST
from stoker.daemons import running_pid
from stoker.errors import StokerError
from stoker.files import write_durably
from stoker.layout import Layout
from stoker.spelling import quoted
from stoker.text import encode
from stoker.trust.authority import Authority

_FORMAT = "stoker standby 1"
_PARTS = ("authority", "database", "config")


def offer(layout: Layout, host: str, file: Path) -> None:
    if not layout.database.exists():
        raise StokerError(f"the store of {layout.root} is not in PostgreSQL: run `stoker migrate` first")
    config = load_config(layout)
    if not config.artifacts.uri:
        raise StokerError(
            "both controllers need the artifact store: move it to a shared folder or a bucket, and name that as uri "
            f"in [artifacts] of {layout.config}"
        )
    if config.controller.is_loopback and not ControllerConfig(listen=host).is_loopback:
        raise StokerError("only this machine can reach this controller: give `stoker controller` its --host first")
    if os.path.lexists(file):
        raise StokerError(f"{file} exists: name another file")
    own, text = config.controller, read_text(layout.config)
    try:
        if HOST.read(host) in (own.own_host, "0.0.0.0", "[::]"):
            raise StokerError("give the name by which nodes reach the second machine")
    except StokerError as error:
        raise StokerError(f"{quoted(host)}: {error}") from None
    # The ports may be some that `stoker up` chose, which the file does not have.
    ports = {"port": own.port, "node_port": own.node_port}
    second = with_settings(with_host(text, host), peer=own.own_host, **ports)
    first = with_settings(text, peer=host)
    parts = read_text(Authority.file_in(layout.controller)), read_text(layout.database), second
    write_durably(file, json.dumps({"format": _FORMAT, **dict(zip(_PARTS, parts, strict=True))}).encode())
    write_durably(layout.config.resolve(), encode(first), layout.config.stat().st_mode & 0o777)


def accept(layout: Layout, file: Path) -> None:
    """It can be done again, with the same file or a later one."""
    authority, database, config = _read(file)
    key = Authority.file_in(layout.controller)
    if key.exists() and read_text(key) != authority:
        raise StokerError(f"{layout.controller} is another cluster's: move it away, or name another folder")
    if key.exists() and layout.config.exists() and load_config(layout).controller.own_host == _peer_in(config):
        raise StokerError(f"{file} was made by this controller: run the command on the second machine")
    if pid := running_pid(layout.controller_pid):
        raise StokerError(f"the controller is already running, as process {pid}")
    layout.controller.mkdir(mode=0o700, exist_ok=True)
    # First, since a controller that has a peer does not start without the rest.
    write_durably(layout.config, encode(config))
    write_durably(key, encode(authority))
    write_durably(layout.database, encode(database))


def _read(file: Path) -> list[str]:
    try:
        saved = json.loads(read_text(file))
        parts = [saved[part] for part in _PARTS]
        if saved["format"] == _FORMAT and all(isinstance(part, str) for part in parts):
            return parts
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise StokerError(f"{file} is cut short, or is not from `stoker standby`")


def _peer_in(config: str) -> str:
    return toml.parse(config).controller.peer
