"""stoker login: use a cluster from a machine that has no agent."""

import asyncio
import getpass
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stoker.client import Cluster, login_directory
from stoker.errors import StokerError
from stoker.files import write_durably
from stoker.layout import DIRECTORY_VARIABLE, Layout
from stoker.text import decode
from stoker.trust.login import as_text, from_text
from stoker_cli.admin import folders
from stoker_cli.admin.messages import say
from stoker_cli.admin.roles import role_word
from stoker_protos.access_pb2 import Login
from stoker_protos.controller_pb2 import ClusterView

LoginDirectory = Annotated[
    Path | None, typer.Option("--dir", metavar="DIR", help="The login's folder. Default: ~/.local/state/stoker-login.")
]

_MAX_INPUT_BYTES = 1 << 16
_PATIENCE_SECONDS = 3


def login(
    token: Annotated[
        str | None,
        typer.Argument(help="From `stoker token create`. Default: read from stdin, where other users cannot see it."),
    ] = None,
    directory: LoginDirectory = None,
    shared_files: Annotated[
        bool | None,
        typer.Option(help="Whether this machine has the cluster's files. Default: if it has your very home folder."),
    ] = None,
) -> None:
    """Use a cluster from this machine, with a token."""
    layout = login_layout(directory)
    if layout.controller.exists() or folders.local_nodes(layout):
        raise StokerError(f"{layout.root} is a cluster's own folder: name another with --dir")
    saved = from_text(_read_token() if token in (None, "-") else token or "")
    saved.shares_files = not saved.home or (_has_same_home(saved) if shared_files is None else shared_files)
    view = asyncio.run(_try(saved))
    folders.make_folder(layout)
    write_durably(layout.login, f"{as_text(saved)}\n".encode())
    folders.install_user_files(layout)
    say(f"Logged in to {view.name} as {view.caller.name}, with the role {role_word(view.caller_role)}.")
    if not saved.shares_files:
        say(f"Jobs start in {decode(saved.home)} on the cluster, and see none of this machine's files.")
    say(f"For sbatch, srun and the rest: . {shlex.quote(str(layout.env))}")


def login_layout(directory: Path | None) -> Layout:
    """$STOKER_DIR counts unless it is a cluster's own folder."""
    named = Layout(Path(os.environ.get(DIRECTORY_VARIABLE) or login_directory(os.environ)))
    is_clusters = named.controller.exists() or named.run.exists()
    return Layout(Path(os.path.realpath(directory or (login_directory(os.environ) if is_clusters else named.root))))


def _read_token() -> str:
    if sys.stdin.isatty():
        return getpass.getpass("Paste a token from `stoker token create`: ")
    # Without the NULs and the marks of an editor that saves UTF-16.
    return sys.stdin.buffer.read(_MAX_INPUT_BYTES).replace(b"\0", b"").decode("ascii", "ignore")


def _has_same_home(saved: Login) -> bool:
    try:
        return os.stat(saved.home).st_ino == saved.home_inode
    except (OSError, ValueError):
        return False


async def _try(saved: Login) -> ClusterView:
    """Aside, so that a bad token does not take a good one's place."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Layout(Path(folder))
        trial.login.write_text(as_text(saved))
        async with Cluster.at(trial, _PATIENCE_SECONDS) as cluster:
            return await cluster.describe_cluster(brief=True)
