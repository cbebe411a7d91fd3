"""The `ssh` provider: machines that exist already, which are joined and later given back as they were."""

import asyncio
import os
from collections.abc import Mapping
from typing import ClassVar

from stoker import programs
from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker_protos.pools_pb2 import PoolSpec
from stoker_scheduler.providers import bootstrap, options
from stoker_scheduler.providers.bootstrap import Bootstrap
from stoker_scheduler.providers.interface import Listing, Site

LOGIN_FILES = ("key", "known_hosts", "config", "source")
LOGIN_OPTIONS = ("user", "port", *LOGIN_FILES)
# Those on the command line win over any file's.
_SETTINGS = {
    "BatchMode": "yes",
    "StrictHostKeyChecking": "yes",
    "ForwardAgent": "no",
    "ClearAllForwardings": "yes",
    "ControlPath": "none",
    "LogLevel": "ERROR",
    "ConnectTimeout": "15",
    "ServerAliveInterval": "15",
}
_AS_ROOT = """sh -c 'if [ "$(id -u)" = 0 ]; then exec sh; else exec sudo -n -H sh; fi'"""
# What `pip install` and deploy/install need of a checkout.
_SOURCE = ("pyproject.toml", "hatch_build.py", "constraints.txt", "README.md", "deploy")
_PACKAGES = ("protos", "sdk", "scheduler", "nodeagent", "cli", "web")
_UNKNOWN_HOST_KEY = "Host key verification failed"
_REDIAL_SECONDS = 2


class UnknownHostKey(StokerError):
    """Waiting does not help."""


class Login:
    """A pool's way into its machines, each of which has the name of its node. Scripts go by stdin."""

    def __init__(self, spec: PoolSpec, given: Mapping[str, str], scripts: Bootstrap) -> None:
        self._scripts, self._has_keys = scripts, bool(spec.ssh_keys)
        self._source = options.path(given, "source")
        # An agent without root serves the pool's owner alone.
        self._shell = "sh" if spec.owner else _AS_ROOT
        self._command = _ssh_command({"user": spec.owner} | dict(given))

    async def knock(self, node: str) -> None:
        await self._run(node, "logging in to", "sh", b"")

    async def await_machine(self, node: str) -> None:
        """For as long as the pool lets a machine take to start."""
        while True:
            try:
                return await self.knock(node)
            except UnknownHostKey:
                raise
            except StokerError:
                await asyncio.sleep(_REDIAL_SECONDS)

    async def join(self, node: str, invitation: str) -> None:
        # The keys go first, so that an admin can look into a set-up script that hangs.
        if self._has_keys:
            await self._run(node, "adding keys to", "sh", self._scripts.granting(node))
        script = await self._scripts.joining(node, invitation, await self._packed_source())
        await self._run(node, "setting up", self._shell, script, secret=invitation)

    async def leave(self, node: str) -> None:
        if self._has_keys:
            await self._run(node, "removing keys from", "sh", self._scripts.revoking(node))
        await self._run(node, "cleaning", self._shell, self._scripts.leaving(node))

    async def _run(self, node: str, doing: str, shell: str, script: bytes, secret: str = "") -> None:
        try:
            await programs.run([*self._command, "--", node, shell], f"ssh, {doing} {node},", script, secret=secret)
        except StokerError as error:
            if _UNKNOWN_HOST_KEY not in str(error):
                raise
            advice = "check it, and put it in the controller's known_hosts"
            raise UnknownHostKey(f"the host key of {node} is unknown or has changed: {advice}") from None

    async def _packed_source(self) -> bytes:
        if not self._source:
            return b""
        command = ["tar", "-cz", "--exclude=__pycache__", "-C", self._source, *_SOURCE, *_PACKAGES]
        try:
            return await programs.run(command, "tar")
        except StokerError as error:
            raise StokerError(f"is {self._source} a checkout of Stoker? {error}") from None


class SshProvider:
    # Nodes whose start has just failed to log in. There is nothing to clean, and no way to.
    _untouched: ClassVar[set[str]] = set()

    def __init__(self, spec: PoolSpec, site: Site) -> None:
        options.check_keys("ssh", spec.options, (*LOGIN_OPTIONS, *bootstrap.OPTIONS))
        if not spec.node_names:
            raise StokerError("the ssh provider needs its machines: name them with --nodes, as in 'gpu[01-04]'")
        self._options = spec.options
        self._login = Login(spec, spec.options, Bootstrap(spec, site, spec.options))

    def check_files(self) -> None:
        options.check_readable(self._options, "notice", *LOGIN_FILES)

    async def create(self, node: str, invitation: str) -> None:
        self._untouched.add(node)
        await self._login.knock(node)
        self._untouched.discard(node)
        await self._login.join(node, invitation)

    async def delete(self, node: str) -> None:
        if node in self._untouched:
            self._untouched.remove(node)
        else:
            await self._login.leave(node)

    async def list(self) -> Listing | None:
        """No machine starts unasked, and the pool has each request on record before it is made."""
        return None


def _ssh_command(given: Mapping[str, str]) -> list[str]:
    command = ["ssh", "-T", *(f"-o{name}={value}" for name, value in _SETTINGS.items())]
    if user := given["user"]:
        command += ["-l", user]
    if port := given.get("port"):
        if not (port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536):
            raise StokerError(f"the option port needs a number from 1 to 65535, not {quoted(port)}")
        command += ["-p", port]
    if key := options.path(given, "key"):
        command += ["-i", key, "-oIdentitiesOnly=yes"]
    if known_hosts := options.path(given, "known_hosts"):
        command += [f'-oUserKnownHostsFile="{known_hosts}"', f"-oGlobalKnownHostsFile={os.devnull}"]
    if config := options.path(given, "config"):
        command += ["-F", config]
    return command
