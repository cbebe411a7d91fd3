"""Two controllers and a node on this machine, set up with the commands that an admin would use."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, TypeVar

from stoker.layout import Layout

Value = TypeVar("Value")

HOSTS = ("127.0.0.1", "127.0.0.2")
_STOKER = str(Path(sysconfig.get_path("scripts")) / "stoker")
_PATIENCE_SECONDS = 60
_CONFIG = """\
personal = false
placeholders = true
[controller]
listen = "127.0.0.1"
port = {ports[0]}
node_port = {ports[1]}
metrics = "127.0.0.1:{ports[2]}"
{settings}
[jobs]
default_memory_per_cpu = "10M"
[artifacts]
uri = "{home}/artifacts"
"""


def wait_for(condition: Callable[[], Value | None], what: str) -> Value:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return value


class Pair:
    """It begins as one controller on SQLite, with its node. `settings` are further lines of [controller]."""

    def __init__(self, settings: str = "") -> None:
        self.home = Path(tempfile.mkdtemp(prefix="stoker-pair-")).resolve()
        self.home.chmod(0o755)
        self.heads = {host: Layout(self.home / f"head-{host}") for host in HOSTS}
        self.node = Layout(self.home / "node")
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        # Bound and not listening, they are kept from other programs while no controller has them.
        self._reserved = ExitStack()
        self._ports = [self._reserve_port() for _ in range(3)]
        self.heads[HOSTS[0]].root.mkdir()
        self.heads[HOSTS[0]].config.write_text(_CONFIG.format(ports=self._ports, settings=settings, home=self.home))
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH", "STOKER"))}
        self.environ = kept | {"STOKER_DIR": str(self.node.root), "STOKER_PATIENCE": str(_PATIENCE_SECONDS)}

    def __enter__(self) -> Self:
        try:
            self.start(HOSTS[0])
            invitation = self.run("stoker", "invite", "n1", "--trusted", "--dir", self.heads[HOSTS[0]].root).stdout
            token = max(invitation.split(), key=len)
            self.run("stoker", "agent", "--join", token, "--join-only", self.node.root)
            self._spawn("agent", "agent", "--listen", "127.0.0.1", self.node.root)
            wait_for(lambda: "idle" in self.run("sinfo", "-h", check=False).stdout, "the node")
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            print(self.logs(), file=sys.stderr)
        for name in list(self.processes):
            self.stop(name, signal.SIGKILL)
        self.run("stoker", "down", self.node.root, check=False)
        self._reserved.close()
        shutil.rmtree(self.home, ignore_errors=True)

    def add_standby(self, uri: str) -> None:
        (first, second), kit = self.heads.values(), self.home / "standby.json"
        self.stop(HOSTS[0])
        self.run("stoker", "migrate", "--dir", first.root, stdin=uri)
        self.run("stoker", "standby", HOSTS[1], kit, "--dir", first.root)
        self.run("stoker", "controller", "--join", kit, "--setup-only", second.root)
        # Only because the two share a machine.
        second.config.write_text(second.config.read_text().replace(f'metrics = "{HOSTS[0]}', f'metrics = "{HOSTS[1]}'))
        self.start(HOSTS[0])
        wait_for(lambda: "backup" in self.run("scontrol", "ping", check=False).stdout, "the node to learn of both")
        self.start(HOSTS[1])

    def settled(self) -> tuple[str, str]:
        """The leader and the standby, once there is one of each."""

        def both() -> tuple[str, str] | None:
            hosts = {health.get("role"): host for host in HOSTS if (health := self.health(host)).get("status") == "ok"}
            return (hosts["leader"], hosts["standby"]) if len(hosts) == 2 else None

        return wait_for(both, "a leader and a standby")

    def health(self, host: str) -> dict[str, str]:
        """Empty if it does not answer."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError, ValueError):
            try:
                reply = direct.open(f"http://{host}:{self._ports[2]}/health", timeout=1)
            except urllib.error.HTTPError as refusal:
                reply = refusal
            with reply:
                return dict(json.load(reply))
        return {}

    def start(self, host: str) -> None:
        self._spawn(host, "controller", self.heads[host].root)
        wait_for(lambda: self.health(host) or self.processes[host].poll(), "a controller to start")
        if self.processes[host].poll():
            raise RuntimeError("a controller did not start")

    def stop(self, name: str, how: signal.Signals = signal.SIGTERM) -> None:
        process = self.processes.pop(name)
        process.send_signal(how)
        process.wait()

    def run(
        self, program: str, *arguments: object, check: bool = True, stdin: str = "", **variables: str
    ) -> subprocess.CompletedProcess[str]:
        command = [_STOKER if program == "stoker" else str(self.node.bin / program), *map(str, arguments)]
        environ = self.environ | variables
        result = subprocess.run(command, input=stdin, env=environ, cwd=self.home, capture_output=True, text=True)
        if check and result.returncode:
            raise RuntimeError(f"{program} {arguments[:1]} failed: {result.stderr}")
        return result

    def logs(self) -> str:
        return "".join(f"--- {path.name}\n{path.read_text()}" for path in sorted(self.home.glob("*.log")))

    def _spawn(self, name: str, *arguments: object) -> None:
        with open(self.home / f"{name}.log", "ab") as log:
            self.processes[name] = subprocess.Popen(
                [_STOKER, *map(str, arguments)], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environ
            )

    def _reserve_port(self) -> int:
        port = 0
        for host in HOSTS:
            holder = self._reserved.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((host, port))
            port = holder.getsockname()[1]
        return port
