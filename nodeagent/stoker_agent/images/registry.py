"""Asking a registry what a name stands for, and downloading that, with skopeo and one user's login.

Downloads are shared, so under a root agent skopeo runs as an id that is nobody's. As the user, it
could be made to say that a registry had admitted them, or to write something else than it was sent.
"""

import hashlib
import json
import os
import pwd
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.images import RegistryImage
from stoker_agent.images import tools
from stoker_agent.images.credentials import Login
from stoker_agent.images.platforms import node_architecture

# The tag that an image has in a download.
TAG = "image"
POLL_SECONDS = 0.25

_ANSWER_SECONDS = 30
_STALL_SECONDS = 120
# Ids from here down belong neither to people nor to systemd's dynamic users.
_HIGHEST_SPARE_ID = 65533
_DIGEST = re.compile("sha256:[0-9a-f]{64}")
_REFUSED = re.compile(
    r"unauthorized|(?<!permission )denied|authentication required|invalid username|forbidden|\b40[13] ", re.I
)
_UNKNOWN = re.compile("manifest unknown|name unknown|not known to registry|not found", re.I)
_UNREACHABLE = re.compile("dial tcp|connection reset|i/o timeout|tls|x509|EOF$", re.I)


@dataclass
class Manifest:
    # What the name stands for, which may be a list of platforms, and this node's choice from that list.
    digest: str
    platform_digest: str
    # The size of each layer, by digest.
    layers: dict[str, int]


def downloader_id() -> int:
    """The user and group that downloads belong to."""
    if os.geteuid():
        return os.geteuid()
    for spare in count(_HIGHEST_SPARE_ID, -1):
        try:
            pwd.getpwuid(spare)
        except KeyError:
            break
    return spare


class Registry:
    def __init__(self, image: RegistryImage, login: Login | None, uid: int) -> None:
        self._image = image
        self._login = login
        # Root may be the only user who can reach the cluster's folder, and has nothing to gain by cheating.
        self._changes_user = os.geteuid() == 0 and uid != 0
        # In memory, the secret is neither on a disk nor in a list of processes.
        self._auth_file = os.memfd_create("auth")
        os.write(self._auth_file, json.dumps({"auths": {image.registry: login.entry} if login else {}}).encode())

    def resolve(self) -> Manifest:
        """That this succeeds is the proof that the user may have the image."""
        digest, content = self._fetch_manifest(self._image.name)
        try:
            platform_digest = digest
            if "manifests" in content:
                platform_digest, content = self._fetch_manifest(f"{self._image.origin}@{_for_this_node(content)}")
            layers = {_digest_of(layer): max(0, int(layer["size"])) for layer in content["layers"]}
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise StokerError("the registry's answer is not an OCI or Docker image") from None
        return Manifest(digest, platform_digest, layers)

    def download(self, manifest: Manifest, folder: Path, measure: Callable[[], int]) -> None:
        """Make an OCI layout of `folder`. `measure` is called all the while, and says how much has arrived."""
        command = tools.skopeo_copy("--retry-times=2", *self._access_options(prefix="src-"))
        command += [f"docker://{self._image.origin}@{manifest.platform_digest}", f"oci:.:{TAG}"]
        with tempfile.TemporaryFile(dir=folder) as complaints:
            with subprocess.Popen(command, cwd=folder, stderr=complaints, **self._process_options()) as skopeo:
                _await_download(skopeo, measure)
            if skopeo.returncode:
                complaints.seek(0)
                raise self._explained(tools.failure("skopeo", skopeo.returncode, complaints.read()))

    def _fetch_manifest(self, name: str) -> tuple[str, Any]:
        command = [*tools.skopeo(), "inspect", "--raw", *self._access_options(), f"docker://{name}"]
        try:
            text = tools.run(command, timeout=_ANSWER_SECONDS, **self._process_options())
            return f"sha256:{hashlib.sha256(text).hexdigest()}", json.loads(text)
        except subprocess.TimeoutExpired:
            raise StokerError(f"{self._image.registry} did not answer within {_ANSWER_SECONDS} s") from None
        except (ValueError, RecursionError):
            raise StokerError(f"{self._image.registry} does not answer as a registry does") from None
        except StokerError as error:
            raise self._explained(error) from None

    def _access_options(self, prefix: str = "") -> list[str]:
        login = f"--{prefix}authfile=/proc/self/fd/{self._auth_file}" if self._login else f"--{prefix}no-creds"
        plain_http = [f"--{prefix}tls-verify=false"] if self._image.on_loopback else []
        return [login, *plain_http]

    def _process_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"pass_fds": [self._auth_file]}
        if self._changes_user:
            spare, nowhere = downloader_id(), "/nonexistent"
            environment = os.environ | {"HOME": nowhere, "XDG_RUNTIME_DIR": nowhere}
            options |= {"user": spare, "group": spare, "extra_groups": [], "env": environment}
        return options

    def _explained(self, error: StokerError) -> StokerError:
        registry, said = self._image.registry, str(error)
        # What comes before repeats the image's name, which may have any word in it.
        cause = said.rpartition(self._image.repository)[2]
        if _REFUSED.search(cause) and self._login:
            return StokerError(f"{registry} refused the credentials from {self._login.source}, or has no such image")
        if _REFUSED.search(cause):
            return StokerError(f"{registry} refused: it has no such image, or you must `skopeo login {registry}`")
        if _UNKNOWN.search(cause):
            return StokerError(f"{registry} has no such image; check its name and tag")
        if _UNREACHABLE.search(cause):
            _, _, after_url = said.rpartition('": ')
            return StokerError(f"cannot reach {registry}: {after_url}")
        return error


def _await_download(skopeo: "subprocess.Popen[bytes]", measure: Callable[[], int]) -> None:
    arrived, moved_at = 0, time.monotonic()
    while skopeo.poll() is None:
        if (now_arrived := measure()) != arrived:
            arrived, moved_at = now_arrived, time.monotonic()
        elif time.monotonic() > moved_at + _STALL_SECONDS:
            skopeo.kill()
            raise StokerError(f"the registry has sent nothing for {_STALL_SECONDS} s")
        with suppress(subprocess.TimeoutExpired):
            skopeo.wait(POLL_SECONDS)


def _for_this_node(index: dict[str, Any]) -> str:
    wanted = {"os": "linux", "architecture": node_architecture()}
    for entry in index["manifests"]:
        if wanted.items() <= entry.get("platform", wanted).items():
            return _digest_of(entry)
    raise StokerError(f"it is not built for linux/{node_architecture()}")


def _digest_of(descriptor: dict[str, Any]) -> str:
    """It becomes a file's name."""
    if not _DIGEST.fullmatch(digest := str(descriptor["digest"])):
        raise ValueError(digest)
    return digest
