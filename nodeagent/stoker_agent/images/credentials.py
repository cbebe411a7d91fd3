"""A user's login to a registry, from where podman, Docker and enroot keep it. This runs as that user."""

import base64
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any

from stoker.errors import StokerError
from stoker.images import DOCKER_HUB, RegistryImage, canonical_registry
from stoker.text import decode, encode

# Jobs that differ in these may have different logins, and so do not share a fetch.
VARIABLES = ("REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DOCKER_CONFIG", "ENROOT_CONFIG_PATH", "HOME")

_HELPER_SECONDS = 30
_DOCKER_HUB_SERVER = "https://index.docker.io/v1/"
_NETRC_ENTRY = re.compile(r"^[ \t]*machine\s+(\S+)\s+login\s+(\S+)\s+password\s+(\S+)", re.MULTILINE)


@dataclass
class Login:
    source: str
    # An entry of "auths" in an auth file.
    entry: dict[str, str] = field(repr=False)


def find_login(image: RegistryImage, environment: Mapping[str, str], home: str) -> Login | None:
    """The first that fits the registry, and the USER of USER@REGISTRY#IMAGE if there is one."""
    for login in _logins(image, environment, Path(environment.get("HOME") or home)):
        if image.login in ("", _user_of(login)):
            return login
    if image.login:
        raise StokerError(f"you have no credentials of {image.login} for {image.registry}; log in with `skopeo login`")
    return None


def _logins(image: RegistryImage, environment: Mapping[str, str], home: Path) -> Iterator[Login]:
    def folder(variable: str, default: Path) -> Path:
        return Path(environment.get(variable) or default)

    if chosen := environment.get("REGISTRY_AUTH_FILE"):
        if not os.path.isfile(chosen):
            raise StokerError(f"REGISTRY_AUTH_FILE is {chosen}, and you have no such file on this node")
        yield from _in_auth_file(Path(chosen), image, environment)
    config = folder("XDG_CONFIG_HOME", home / ".config")
    for path in (
        folder("XDG_RUNTIME_DIR", Path(f"/run/user/{os.getuid()}")) / "containers/auth.json",
        config / "containers/auth.json",
        folder("DOCKER_CONFIG", home / ".docker") / "config.json",
    ):
        if os.path.isfile(path):
            yield from _in_auth_file(path, image, environment)
    if os.path.isfile(path := folder("ENROOT_CONFIG_PATH", config / "enroot") / ".credentials"):
        yield from _in_netrc(path, image, environment)


def _in_auth_file(path: Path, image: RegistryImage, environment: Mapping[str, str]) -> Iterator[Login]:
    try:
        content = json.loads(path.read_bytes().strip() or b"{}")
        auths = {_scope(key): entry for key, entry in (content.get("auths") or {}).items()}
        helpers = {_scope(key): name for key, name in (content.get("credHelpers") or {}).items()}
        # The narrowest scope first: podman can log in to a single namespace.
        scopes = [scope for scope in sorted(auths, reverse=True) if f"{image.origin}/".startswith(f"{scope}/")]
        entries = [_entry(auths[scope]) for scope in scopes]
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise StokerError(f"{path} is not an auth file; remove it, and log in again") from None
    # Docker leaves an empty entry for each registry whose secret is in its store.
    helper = helpers.get(image.registry) or (scopes and not any(entries) and content.get("credsStore"))
    if helper and (entry := _from_helper(f"docker-credential-{helper}", image.registry, environment)):
        yield Login(f"docker-credential-{helper}", entry)
    yield from (Login(str(path), entry) for entry in entries if entry)


def _scope(key: str) -> str:
    """Old entries are URLs, whose path means nothing."""
    _, is_url, rest = key.rpartition("://")
    host, _, path = rest.partition("/")
    return f"{canonical_registry(host)}/{'' if is_url else path}".rstrip("/")


def _entry(found: dict[str, Any]) -> dict[str, str]:
    if not found.get("auth") and found.get("password"):
        return _basic(found.get("username", ""), found["password"])
    base64.b64decode(found.get("auth", ""))
    return {name: str(found[name]) for name in ("auth", "identitytoken") if found.get(name)}


def _from_helper(helper: str, registry: str, environment: Mapping[str, str]) -> dict[str, str]:
    if not (program := shutil.which(helper, path=environment.get("PATH", os.defpath))):
        raise StokerError(f"your credentials for {registry} come from {helper}, which is not on the job's PATH")
    server = _DOCKER_HUB_SERVER if registry == DOCKER_HUB else registry
    try:
        ended = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, env=environment, timeout=_HELPER_SECONDS
        )
        if ended.returncode and b"credentials not found" in ended.stdout:
            return {}
        answer = json.loads(ended.stdout)
        user, secret = str(answer["Username"]), str(answer["Secret"])
    except (subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        # What it printed may hold a secret.
        raise StokerError(f"{helper} gave no credentials for {registry}") from None
    return _basic(user, "") | {"identitytoken": secret} if user == "<token>" else _basic(user, secret)


def _in_netrc(path: Path, image: RegistryImage, environment: Mapping[str, str]) -> Iterator[Login]:
    """enroot's entries name a host without its port, and may take their words from variables."""
    hosts = {image.registry, re.sub(r":[0-9]+$", "", image.registry)}
    if image.registry == DOCKER_HUB:
        hosts.add("auth.docker.io")
    for host, *words in _NETRC_ENTRY.findall(decode(path.read_bytes())):
        if canonical_registry(host) in hosts:
            yield Login(str(path), _basic(*(Template(word).safe_substitute(environment) for word in words)))


def _basic(user: str, password: str) -> dict[str, str]:
    return {"auth": base64.b64encode(encode(f"{user}:{password}")).decode()}


def _user_of(login: Login) -> str:
    return decode(base64.b64decode(login.entry.get("auth", ""))).partition(":")[0]
