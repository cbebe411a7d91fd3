"""Finding, running and stopping the processes that serve a cluster on this machine."""

import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from stoker.config.ports import has_chosen_ports
from stoker.daemons import running_pid
from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.sockets import connect_to, peer_of
from stoker.trust import login

_STOP_SECONDS = 15
_POLL_SECONDS = 0.01


def controller_command(layout: Layout) -> list[str]:
    return _module_command("stoker_scheduler", str(layout.root))


def agent_command(*arguments: str | Path) -> list[str]:
    return _module_command("stoker_agent", *map(str, arguments))


def backup_command(*arguments: str | Path) -> list[str]:
    return _module_command("stoker_scheduler.backup", *map(str, arguments))


def migration_command(layout: Layout) -> list[str]:
    return _module_command("stoker_scheduler.migration", str(layout.root))


def running_agents(layout: Layout) -> dict[str, int]:
    """Process ids by node."""
    prefix, _, suffix = layout.agent_pid("*").name.partition("*")
    names = (path.name.removeprefix(prefix).removesuffix(suffix) for path in agent_pid_files(layout))
    return {name: pid for name in names if (pid := running_pid(layout.agent_pid(name)))}


def agent_pid_files(layout: Layout) -> list[Path]:
    return sorted(layout.root.glob(layout.agent_pid("*").name))


def command_servers(layout: Layout) -> list[int]:
    """The process ids of those that this user can reach."""
    return [pid for path in layout.user_run(0).parent.glob("*/*.sock") if (pid := _listener(path))]


def advice_on_outage(layout: Layout) -> str:
    """For when the cluster does not answer: what this machine can tell of the cause."""
    if saved := login.load(layout.login):
        return f"the controller at {saved.controller_address} does not answer: can this machine reach it?"
    fix = "start it with `stoker up`" if has_chosen_ports(layout) else "start it, and see its log if it stops again"
    if layout.controller.exists() and not running_pid(layout.controller_pid):
        return f"the controller of {layout.root} is not running: {fix}"
    if not running_agents(layout):
        return f"no agent of {layout.root} is running on this machine, and commands need one: {fix}"
    return f"the agent of {layout.root} is running, but the controller does not answer: see the logs of both"


def stop(pids: Iterable[int]) -> None:
    """SIGTERM, then SIGKILL for those that linger."""
    processes = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(pid))
    for send in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send(process)
        deadline = time.monotonic() + _STOP_SECONDS
        while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    if processes:
        raise StokerError(f"process {processes[0].pid} does not die: is a file system hanging?")


def _module_command(package: str, *arguments: str) -> list[str]:
    """The daemons are programs of their own, which this one may not import."""
    return [sys.executable, "-P", "-m", package, *arguments]


def _listener(path: Path) -> int | None:
    """Who listens at `path`, provided that the folder is theirs: a user's link must not point us at someone else."""
    try:
        with connect_to(path) as connection:
            peer = peer_of(connection)
    except OSError:
        return None
    return peer.pid if str(peer.uid) == path.parent.name else None


def _is_alive(process: psutil.Process) -> bool:
    """In a container nobody may reap orphans. A zombie holds nothing once its other threads have gone."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
