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


def find_layout(environ: Mapping[str, str]) -> Layout:
    """STOKER_DIR; else the user's own cluster, unless it is down and the system has one."""
    if named := environ.get(DIRECTORY_VARIABLE):
        return Layout(Path(named).absolute())
    own, system = Layout(default_directory(environ)), Layout(SYSTEM_DIRECTORY)
    return system if not os.path.isdir(own.run) and os.path.isdir(system.root) else own
