"""Changing the controller's address in stoker.toml, and leaving the rest as its admin wrote it."""

import ipaddress
import json
import re
from contextlib import suppress

from stoker.config import toml, values
from stoker.errors import StokerError
from stoker.spelling import quoted

_HEADING = re.compile(r"^[ \t]*\[[ \t]*controller[ \t]*\].*\n", re.MULTILINE)
_ANY_HEADING = re.compile(r"^[ \t]*\[", re.MULTILINE)


def with_host(text: str, host: str) -> str:
    """The configuration of a controller that others reach as `host`. One that is reached so already is left alone."""
    try:
        values.HOST.read(host)
    except StokerError as error:
        raise StokerError(f"--host {quoted(host)}: {error}") from None
    if host in ("0.0.0.0", "[::]"):
        raise StokerError(f"--host {host}: give the name or address by which nodes reach this machine")
    controller = toml.parse(text).controller
    if controller.host == host:
        return text
    if controller.peer == host:
        text = with_settings(text, peer=None)
    return with_settings(text, listen=_listen_for(host), host=host)


def with_settings(text: str, **settings: str | int | None) -> str:
    """These keys of [controller], each of which is named as its field is. None takes one out."""
    toml.parse(text)
    text = text.rstrip("\n") + "\n"
    if not _HEADING.search(text):
        text += "\n[controller]\n"
    start = next(_HEADING.finditer(text)).end()
    end = following.start() if (following := _ANY_HEADING.search(text, start)) else len(text)
    given = {key: value for key, value in settings.items() if value is not None}
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in given.items())
    former = re.compile(rf"""^[ \t]*(["']?)(?:{"|".join(settings)})\1[ \t]*=.*\n""", re.MULTILINE)
    edited = text[:start] + lines + former.sub("", text[start:end]) + text[end:]
    with suppress(StokerError):
        controller = toml.parse(edited).controller
        if all(getattr(controller, key) == value for key, value in given.items()):
            return edited
    raise StokerError("only a stoker.toml whose [controller] is a heading with a key on each line can be changed")


def _listen_for(host: str) -> str:
    with suppress(ValueError):
        if ipaddress.ip_address(host.strip("[]")).is_loopback:
            return host
    return host if host == "localhost" else "[::]" if host.startswith("[") else "0.0.0.0"
