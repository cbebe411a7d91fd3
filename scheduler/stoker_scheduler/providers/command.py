"""The `command` provider: an admin's scripts create, delete and list the machines."""

import asyncio
import os
import re
import tempfile
from contextlib import suppress

from stoker import programs
from stoker.errors import StokerError
from stoker.layout import DIRECTORY_VARIABLE, Layout
from stoker.spelling import quoted
from stoker_protos.pools_pb2 import PoolSpec
from stoker_scheduler.providers import bootstrap, options
from stoker_scheduler.providers.bootstrap import Bootstrap
from stoker_scheduler.providers.interface import Listing, Site
from stoker_scheduler.providers.ssh import LOGIN_FILES, LOGIN_OPTIONS, Login

_SCRIPTS = ("create", "delete", "list")
_SLURM_NAMES = {"ResumeProgram": "create", "SuspendProgram": "delete"}
_VARIABLE = re.compile("[A-Z][A-Z0-9_]*")
_LINE = re.compile(r"([\w.-]+)(?:\s+([0-9]{1,9}(?:\.[0-9]*)?))?")
# A machine that is about to be turned off is not waited for any longer.
_LEAVE_SECONDS = 60
_BOOT_PREFIX = ".boot-"


class CommandProvider:
    def __init__(self, spec: PoolSpec, site: Site) -> None:
        self._spec, self._site = spec, site
        self._variables = {key: value for key, value in spec.options.items() if _VARIABLE.fullmatch(key)}
        given = {key: value for key, value in spec.options.items() if key not in self._variables}
        if given.get("join", "ssh") != "ssh":
            raise StokerError(f"the option join can only be ssh, not {quoted(given['join'])}")
        if "join" not in given and (needless := sorted(given.keys() & LOGIN_OPTIONS)):
            raise StokerError(f"the option {needless[0]} needs --option join=ssh")
        known = ("scripts", *_SCRIPTS, *_SLURM_NAMES, "join", *LOGIN_OPTIONS, *bootstrap.OPTIONS)
        options.check_keys("command", given, known)
        self._scripts = _find_scripts(given)
        self._bootstrap = Bootstrap(spec, site, given)
        self._login = Login(spec, given, self._bootstrap) if "join" in given else None

    def check_files(self) -> None:
        for name, program in self._scripts.items():
            options.check_runnable(f"the {name} script", program)
        options.check_readable(self._spec.options, "notice", *LOGIN_FILES)

    async def create(self, node: str, invitation: str) -> None:
        if self._login:
            await self._run("create", node)
            await self._login.await_machine(node)
            await self._login.join(node, invitation)
            return
        boot_script = await self._bootstrap.joining(node, invitation, with_keys=True)
        try:
            with tempfile.NamedTemporaryFile(dir=self._site.layout.controller, prefix=_BOOT_PREFIX) as file:
                file.write(boot_script)
                file.flush()
                await self._run("create", node, invitation=invitation, STOKER_BOOT_SCRIPT=file.name)
        except OSError as error:
            raise StokerError(f"cannot write the boot script of {node}: {error.strerror}") from None

    async def delete(self, node: str) -> None:
        if self._login:
            # One that is out of reach must be turned off all the same. Its next start takes up what is left.
            with suppress(StokerError, TimeoutError):
                await asyncio.wait_for(self._login.leave(node), _LEAVE_SECONDS)
        await self._run("delete", node)

    async def list(self) -> Listing | None:
        if "list" not in self._scripts:
            return None
        return read_listing(await self._run("list"))

    async def _run(self, script: str, *nodes: str, invitation: str = "", **variables: str) -> bytes:
        layout = self._site.layout
        environ = os.environ | self._variables | variables
        environ |= {
            # Slurm's programs call scontrol.
            "PATH": f"{layout.bin}:{environ.get('PATH', os.defpath)}",
            DIRECTORY_VARIABLE: str(layout.root),
            "STOKER_CLUSTER": self._site.name,
            "STOKER_CLUSTER_ID": self._bootstrap.cluster_id,
            "STOKER_POOL": self._spec.name,
            "STOKER_MACHINE": self._spec.machine,
        }
        what = " for ".join((f"the {script} script", *nodes))
        command = [self._scripts[script], *nodes]
        return await programs.run(command, what, invitation.encode(), environ, layout.root, secret=invitation)


def remove_boot_scripts(layout: Layout) -> None:
    """Those of starts that a crash has cut off. Each holds an invitation and a set-up script."""
    for path in layout.controller.glob(f"{_BOOT_PREFIX}*"):
        with suppress(OSError):
            path.unlink()


def read_listing(output: bytes) -> Listing:
    """One bad line spoils it all: what is listed may be deleted, and what is not is taken to be lost."""
    listing: dict[str, float | None] = {}
    for line in filter(None, map(str.strip, output.decode("utf-8-sig", "replace").splitlines())):
        if not (match := _LINE.fullmatch(line)):
            raise StokerError(f"the list script printed {quoted(line)}, and not a node's name")
        listing[match[1]] = float(match[2]) if match[2] else listing.get(match[1])
    return listing


def _find_scripts(given: dict[str, str]) -> dict[str, str]:
    folder = options.path(given, "scripts")
    scripts = {name: os.path.join(folder, name) for name in _SCRIPTS if folder}
    for slurm_name, name in _SLURM_NAMES.items():
        if slurm_name in given and name in given:
            raise StokerError(f"{slurm_name} is another name for the option {name}: give one of them")
    scripts |= {
        _SLURM_NAMES.get(key, key): options.path(given, key) for key in (*_SCRIPTS, *_SLURM_NAMES) if key in given
    }
    if missing := [name for name in _SLURM_NAMES.values() if name not in scripts]:
        raise StokerError(f"the command provider needs --option {missing[0]}=PROGRAM, or --option scripts=FOLDER")
    return scripts
