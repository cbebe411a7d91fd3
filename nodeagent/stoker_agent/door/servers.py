"""Starting a user's command server. Everything here blocks."""

import os
import pwd
import subprocess
import sys
from pathlib import Path

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.sockets import is_listening
from stoker.text import decode

_START_SECONDS = 60


def make_folders(layout: Layout) -> None:
    for folder in (layout.run, layout.user_run(0).parent):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)


def ensure_server(layout: Layout, account: pwd.struct_passwd) -> None:
    """Return once the user has a server that listens. It detaches itself, and so outlives the agent."""
    try:
        path = layout.command_socket(account.pw_uid)
        # The folder is the user's, so root must not follow a link that it finds there.
        if path.is_symlink() or not is_listening(path):
            _start(layout, account)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StokerError(f"cannot start your command server: {error}") from None


def _start(layout: Layout, account: pwd.struct_passwd) -> None:
    folder = layout.user_run(account.pw_uid)
    folder.mkdir(mode=0o700, exist_ok=True)
    command = [sys.executable, "-s", "-P", "-m", "stoker_cli.server", str(layout.root.absolute())]
    if account.pw_uid != os.geteuid():
        os.chown(folder, account.pw_uid, account.pw_gid)
        become = Path(__file__).with_name("become.py")
        command = [sys.executable, "-I", "-S", str(become), account.pw_name, *command]
    started = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=_environment(account),
        cwd="/",
        start_new_session=True,
        timeout=_START_SECONDS,
    )
    # One that a signal ended may do better next time, and the launcher knocks until it has a server.
    if started.returncode > 0:
        cause = decode(started.stderr).strip().rpartition("\n")[2]
        raise StokerError(f"cannot start your command server (can you read {sys.prefix} and {layout.root}?): {cause}")


def _environment(account: pwd.struct_passwd) -> dict[str, str]:
    """The agent's code and time zone, and none of its secrets."""
    code = sys.path if sys.flags.safe_path else sys.path[1:]
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TZ") if name in os.environ}
    return inherited | {"HOME": account.pw_dir, "PYTHONPATH": os.pathsep.join(code), "PYTHONUTF8": "1"}
