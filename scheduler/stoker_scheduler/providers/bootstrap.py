"""The shell scripts that make a machine a node of a pool, and that give it back."""

import asyncio
import base64
import hashlib
import shlex
from collections.abc import Mapping
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from stoker.errors import StokerError
from stoker.text import legible
from stoker.trust.authority import Authority
from stoker_protos.pools_pb2 import PoolSpec
from stoker_scheduler.providers import options
from stoker_scheduler.providers.interface import Site

OPTIONS = ("stoker", "dir", "notice")
_MAX_NOTICE_BYTES = 64 << 10


class Bootstrap:
    def __init__(self, spec: PoolSpec, site: Site, given: Mapping[str, str]) -> None:
        self._spec, self._site = spec, site
        self._stoker, self._parent, self._notice = (options.path(given, key) for key in OPTIONS)

    @cached_property
    def cluster_id(self) -> str:
        """Clusters may share a name, but never an authority."""
        return hashlib.sha256(Authority.open(self._site.layout.controller).certificate_pem).hexdigest()[:16]

    def granting(self, node: str) -> bytes:
        """Lets the pool's admins log in to the account that runs it."""
        return self._script(node, "keys", keys="\n".join(self._spec.ssh_keys))

    def revoking(self, node: str) -> bytes:
        return self._script(node, "keys", keys="")

    async def joining(self, node: str, invitation: str, source: bytes = b"", *, with_keys: bool = False) -> bytes:
        """It holds the invitation. `source` is a checkout in a .tar.gz, for a machine that has no Stoker."""
        notice = await asyncio.to_thread(_read_notice, self._notice) if self._notice else b""
        return self._script(
            node,
            *(("keys", "join") if with_keys else ("join",)),
            keys="\n".join(self._spec.ssh_keys),
            pool=self._spec.name,
            token=invitation,
            stoker=self._stoker,
            setup=_encoded(_runnable(self._spec.setup_script)),
            notice=_encoded(_runnable(notice)),
            source=_encoded(source),
        )

    def leaving(self, node: str) -> bytes:
        return self._script(node, "leave")

    def _script(self, node: str, *parts: str, **settings: str) -> bytes:
        settings |= {"node": node, "owner": f"{self.cluster_id}:{self._spec.name}:{node}:", "parent": self._parent}
        head = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
        bodies = (files(__package__).joinpath(f"scripts/{part}.sh").read_text() for part in ("common", *parts))
        return "\n".join((f"#!/bin/sh\n{head}", *bodies)).encode()


def _read_notice(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_NOTICE_BYTES + 1)
    except OSError as error:
        raise StokerError(legible(f"cannot read the notice script {path}: {error.strerror}")) from None
    if len(content) > _MAX_NOTICE_BYTES:
        raise StokerError(legible(f"the notice script {path} is over {_MAX_NOTICE_BYTES >> 10} KB"))
    return content


def _runnable(script: bytes) -> bytes:
    """As an editor on Windows may have saved it, the kernel would not find its interpreter."""
    script = script.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return script if not script or script.startswith(b"#!") else b"#!/bin/sh\n" + script


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()
