"""Changing the controller's address in stoker.toml, and leaving the rest as its admin wrote it."""

import ipaddress
import re
from contextlib import suppress

from stoker.config import toml, values
from stoker.errors import StokerError
from stoker.spelling import quoted

_HEADING = re.compile(r"^[ \t]*\[[ \t]*controller[ \t]*\].*\n", re.MULTILINE)
_ANY_HEADING = re.compile(r"^[ \t]*\[", re.MULTILINE)
_ADDRESS_KEYS = re.compile(r"""^[ \t]*(["']?)(?:host|listen)\1[ \t]*=.*\n""", re.MULTILINE)


def with_host(text: str, host: str) -> str:
    """The configuration of a controller that others reach as `host`. One that is reached so already is left alone."""
    try:
        values.HOST.read(host)
    except StokerError as error:
        raise StokerError(f"--host {quoted(host)}: {error}") from None
    if host in ("0.0.0.0", "[::]"):
        raise StokerError(f"--host {host}: give the name or address by which nodes reach this machine")
    if toml.parse(text).controller.host == host:
        return text
    text = text.rstrip("\n") + "\n"
    if not _HEADING.search(text):
        text += "\n[controller]\n"
    start = next(_HEADING.finditer(text)).end()
    end = following.start() if (following := _ANY_HEADING.search(text, start)) else len(text)
    address = f'listen = "{_listen_for(host)}"\nhost = "{host}"\n'
    edited = text[:start] + address + _ADDRESS_KEYS.sub("", text[start:end]) + text[end:]
    with suppress(StokerError):
        if toml.parse(edited).controller.host == host:
            return edited
    raise StokerError("--host can change only a stoker.toml whose [controller] is a heading with a key on each line")


def _listen_for(host: str) -> str:
    with suppress(ValueError):
        if ipaddress.ip_address(host.strip("[]")).is_loopback:
            return host
    return host if host == "localhost" else "[::]" if host.startswith("[") else "0.0.0.0"
