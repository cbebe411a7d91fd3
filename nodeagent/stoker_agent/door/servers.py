"""Starting a user's command server."""

import asyncio
import os
import pwd
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.text import decode
from stoker_agent import children

_START_SECONDS = 60
_COMPLAINT_BYTES = 4096


def make_folders(layout: Layout) -> None:
    for folder in (layout.run, layout.user_run(0).parent):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)


def make_user_folder(layout: Layout, uid: int, gid: int) -> None:
    layout.user_run(uid).mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() == 0:
        os.chown(layout.user_run(uid), uid, gid)


async def ensure_server(layout: Layout, account: pwd.struct_passwd) -> None:
    """Return once the user has a server that listens. It detaches itself, and so outlives the agent.

    Whether one is running already is for the new process to find out: root looks at nothing in a user's folder.
    """
    try:
        make_user_folder(layout, account.pw_uid, account.pw_gid)
        status, complaint = await _run(_command(layout, account), own_code() | {"HOME": account.pw_dir})
    except TimeoutError:
        raise StokerError(f"your command server did not start within {_START_SECONDS} seconds") from None
    except OSError as error:
        raise StokerError(f"cannot start your command server: {error}") from None
    # One that a signal ended may do better next time, and the launcher knocks until it has a server.
    if status > 0:
        cause = complaint.strip().rpartition("\n")[2]
        raise StokerError(f"cannot start your command server (can you read {sys.prefix} and {layout.root}?): {cause}")


async def _run(command: list[str], environ: dict[str, str]) -> tuple[int, str]:
    """Its status, and the end of its stderr."""
    async with children.running(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environ, start_new_session=True
    ) as starter:
        complaint = b""
        try:
            async with asyncio.timeout(_START_SECONDS):
                while more := await starter.output.read(_COMPLAINT_BYTES):
                    complaint = (complaint + more)[-_COMPLAINT_BYTES:]
                return await starter.wait(), decode(complaint)
        finally:
            # One that is not yet listening would be missed by `stoker down`.
            if starter.process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(starter.process.pid, signal.SIGKILL)


def as_user(name: str, uid: int, command: list[str]) -> list[str]:
    if uid == os.geteuid():
        return command
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("become.py")), name, *command]


def own_code() -> dict[str, str]:
    """Variables with the agent's code and time zone, and none of its secrets."""
    code = sys.path if sys.flags.safe_path else sys.path[1:]
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TZ") if name in os.environ}
    return inherited | {"PYTHONPATH": os.pathsep.join(code), "PYTHONUTF8": "1"}


def _command(layout: Layout, account: pwd.struct_passwd) -> list[str]:
    command = [sys.executable, "-s", "-P", "-m", "stoker_cli.server", str(layout.root.absolute())]
    return as_user(account.pw_name, account.pw_uid, command)
