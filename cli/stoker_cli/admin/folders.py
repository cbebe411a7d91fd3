"""A cluster's folder: which one is meant, and what it must hold before a daemon starts in it."""

import os
import pwd
import shlex
import stat
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

import typer

from stoker import files
from stoker.client import default_directory, find_layout
from stoker.errors import StokerError
from stoker.layout import DIRECTORY_VARIABLE, SYSTEM_DIRECTORY, Layout
from stoker.text import encode
from stoker.trust.node import NodeIdentity
from stoker_cli.links import install_commands

OwnDirectory = Annotated[
    Path | None,
    typer.Argument(metavar="DIR", help="The cluster's folder. Default: $STOKER_DIR, else ~/.local/state/stoker."),
]
_SERVICE_HELP = (
    f"The cluster's folder. Default: $STOKER_DIR, else {SYSTEM_DIRECTORY}, or without root ~/.local/state/stoker."
)
ServiceDirectory = Annotated[Path | None, typer.Argument(metavar="DIR", help=_SERVICE_HELP)]
ClusterOption = Annotated[
    Path | None, typer.Option("--dir", metavar="DIR", help="The cluster's folder. Default: that of sbatch and squeue.")
]

_ENV = """\
# Source this file to use the cluster in its folder.
export {variable}={root}
case "$PATH" in
    {bin}:*) ;;
    *) export PATH={bin}:"$PATH" ;;
esac
hash -r 2>/dev/null || true
"""


def own_layout(directory: Path | None) -> Layout:
    """Never the system's cluster unless it is named: `stoker down` cancels every job."""
    return _layout(directory, default_directory(os.environ))


def service_layout(directory: Path | None) -> Layout:
    return _layout(directory, SYSTEM_DIRECTORY if os.geteuid() == 0 else default_directory(os.environ))


def named_or_current(directory: Path | None) -> Layout:
    return Layout(Path(os.path.realpath(directory or find_layout(os.environ).root)))


def is_cluster(layout: Layout) -> bool:
    """A daemon has been started here at some time."""
    return (layout.bin / "sbatch").exists() and layout.build.is_symlink()


def local_nodes(layout: Layout) -> list[str]:
    """Those that have joined a cluster from this folder."""
    names = (folder.name for folder in layout.node("any").parent.glob("*"))
    return sorted(name for name in names if NodeIdentity.exists(layout.node_identity(name)))


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        raise StokerError(f"user {uid} has no name on this machine, and Stoker knows users by name") from None


def has_account(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


def check_owner(layout: Layout) -> None:
    """Root too: it must not run daemons from a folder whose content another user decides."""
    if (owner := layout.root.stat().st_uid) != os.geteuid():
        raise StokerError(f"{layout.root} belongs to {user_name(owner)}: run this as that user, or name another folder")


def make_folder(layout: Layout) -> None:
    if os.pathsep in str(layout.root):
        raise StokerError(f"{layout.root} cannot go on PATH, because of its colon: name another folder")
    if layout.root.exists() and not layout.root.is_dir():
        raise StokerError(f"{layout.root} is not a folder")
    # Every local user needs a way to the commands and the doors. What is private has a mode of its own.
    os.umask(0o022)
    layout.root.mkdir(parents=True, exist_ok=True)
    check_owner(layout)
    if _others_may_write(layout.root.stat()):
        raise StokerError(f"other users may write to {layout.root}: `chmod go-w` it, or name another folder")
    if not (layout.bin / ".lock").exists():
        for path in (layout.bin, layout.env, layout.run):
            if path.exists():
                raise StokerError(f"{path} is in the way: give the cluster a folder of its own")


def install_user_files(layout: Layout) -> None:
    """DIR/bin and DIR/env."""
    install_commands(layout)
    program, link = Path(sys.argv[0]).resolve(), layout.bin / "stoker"
    if program.name == link.name and link.resolve() != program:
        draft = link.with_name(f".stoker.{os.getpid()}")
        draft.symlink_to(program)
        draft.replace(link)
    paths = {"root": shlex.quote(str(layout.root)), "bin": shlex.quote(str(layout.bin))}
    files.write_durably(layout.env, encode(_ENV.format(variable=DIRECTORY_VARIABLE, **paths)), 0o644)


def prepare_for_daemon(layout: Layout) -> None:
    """With DIR/run there, commands wait for an agent that is still starting, and do not advise `stoker up`."""
    install_user_files(layout)
    layout.run.mkdir(exist_ok=True)


def locked(layout: Layout) -> AbstractContextManager[None]:
    """One `stoker up` or `stoker down` at a time."""
    return files.locked(layout.root / ".lock")


def _others_may_write(folder: os.stat_result) -> bool:
    """They could give the cluster a prolog. Many systems give each user a group, and a umask that lets it write."""
    return bool(folder.st_mode & (stat.S_IWOTH if folder.st_gid == os.getegid() else stat.S_IWOTH | stat.S_IWGRP))


def _layout(directory: Path | None, default: Path) -> Layout:
    layout = Layout(Path(os.path.realpath(directory or os.environ.get(DIRECTORY_VARIABLE) or default)))
    if os.path.exists(layout.login):
        raise StokerError(f"{layout.root} holds a login to a cluster elsewhere: name another folder")
    return layout
