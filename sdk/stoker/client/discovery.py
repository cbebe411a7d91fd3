"""Which cluster a user means."""

import os
from collections.abc import Mapping
from pathlib import Path

from stoker.layout import DIRECTORY_VARIABLE, SYSTEM_DIRECTORY, Layout


def default_directory(environ: Mapping[str, str]) -> Path:
    """Where `stoker up` keeps a cluster unless it is told otherwise."""
    state = Path(environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path(environ.get("HOME") or os.path.expanduser("~"), ".local", "state")
    return state / "stoker"


def login_directory(environ: Mapping[str, str]) -> Path:
    """Where `stoker login` keeps its token and commands unless it is told otherwise."""
    return default_directory(environ).with_name("stoker-login")


def find_layout(environ: Mapping[str, str]) -> Layout:
    """STOKER_DIR; else the user's own cluster, unless it is down and they have logged in, or the system has one."""
    if named := environ.get(DIRECTORY_VARIABLE):
        return Layout(Path(named).absolute())
    own, system = Layout(default_directory(environ)), Layout(SYSTEM_DIRECTORY)
    remote = Layout(login_directory(environ))
    if not os.path.isdir(own.run) and os.path.isfile(remote.login) and os.path.getsize(remote.login):
        return remote
    return system if not os.path.isdir(own.run) and os.path.isdir(system.root) else own
