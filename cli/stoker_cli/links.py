"""Filling a cluster's `bin/` with Slurm's command names."""

import hashlib
import os
import shlex
import sys
from pathlib import Path

import stoker
import stoker_protos
from stoker.files import locked, write_durably
from stoker.layout import Layout
from stoker.text import encode
from stoker_cli.commands import NAMES

_PACKAGE = Path(__file__).parent
_LAUNCHER = _PACKAGE / "launcher" / "stoker-launcher"
# Older kernels cut a longer first line short.
_MAX_SHEBANG_BYTES = 127

_FALLBACK = """\
{header}
import signal, sys
if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:] = {path!a}
from stoker_cli.process import main
main(__file__)
"""


def has_native_launcher() -> bool:
    """False if Stoker was installed where there was no C compiler."""
    return _LAUNCHER.exists()


def install_commands(layout: Layout) -> None:
    """Safe while commands are running, and cheap if they are already current."""
    layout.bin.mkdir(parents=True, exist_ok=True)
    layout.bin.chmod(0o755)
    with locked(layout.bin / ".lock"):
        build = _fingerprint()
        is_current = layout.build.is_symlink() and layout.build.readlink().name == build
        if is_current and all((layout.bin / name).exists() for name in NAMES):
            return
        # The launcher needs an agent, to start its command server.
        is_native = has_native_launcher() and not layout.login.exists()
        _install(layout.bin, _LAUNCHER.read_bytes() if is_native else _fallback())
        draft = _draft(layout.bin)
        draft.symlink_to(build)
        draft.replace(layout.build)


def _install(folder: Path, program: bytes) -> None:
    """As hard links, because the program tells its name and its cluster from its real path."""
    first, *others = (folder / name for name in NAMES)
    write_durably(first, program, 0o755)
    for path in others:
        draft = _draft(folder)
        try:
            draft.hardlink_to(first)
        except OSError:
            write_durably(path, program, 0o755)
        else:
            draft.replace(path)


def _draft(folder: Path) -> Path:
    draft = folder / ".draft"
    draft.unlink(missing_ok=True)
    return draft


def _fallback() -> bytes:
    """A script that runs a command in its own process, deaf to the caller's PYTHONPATH as the launcher is."""
    header = f"#!{sys.executable} -I"
    if len(header.split()) != 2 or len(encode(header)) > _MAX_SHEBANG_BYTES:
        # To the shell this is a command, and to Python a string.
        header = f'#!/bin/sh\n""":"\nexec {shlex.quote(sys.executable)} -I "$0" "$@"\n"""'
    return encode(_FALLBACK.format(header=header, path=sys.path if sys.flags.safe_path else sys.path[1:]))


def _fingerprint() -> str:
    """It changes with any upgrade or edit of the code that a command server runs."""
    packages = (_PACKAGE, Path(stoker.__file__).parent, Path(stoker_protos.__file__).parent)
    files = [file for package in packages for file in sorted(package.rglob("*.py"))]
    if has_native_launcher():
        files.append(_LAUNCHER)
    stamps = [(str(file), (status := os.stat(file)).st_mtime_ns, status.st_size) for file in files]
    return hashlib.sha256(ascii((sys.executable, stamps)).encode()).hexdigest()[:12]
