"""Batch scripts as people save them."""

import codecs
import re

from stoker.errors import StokerError

MAX_SCRIPT_BYTES = 4 << 20

_CARRIAGE_RETURNS = re.compile(rb"(?<!\r)\r++\n")


def clean(content: bytes) -> bytes:
    """The script as a shell needs it: no byte-order mark, no UTF-16, and lines that end in a newline alone."""
    if len(content) > MAX_SCRIPT_BYTES:
        raise StokerError(
            f"Batch script is too large: the limit is {MAX_SCRIPT_BYTES >> 20} MiB; keep its data in another file"
        )
    script = _from_utf16(content) if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else content
    script = script.removeprefix(codecs.BOM_UTF8)
    if not script or script.isspace():
        raise StokerError("Batch script is empty! Name a script, pipe one in, or use --wrap")
    if b"\0" in script:
        raise _binary()
    if not script.startswith(b"#!"):
        raise StokerError(
            "This does not look like a batch script: its first line must name an interpreter, as in #!/bin/bash"
        )
    if b"\r" not in script:
        return script
    return _CARRIAGE_RETURNS.sub(b"\n", script) if b"\n" in script else script.replace(b"\r", b"\n")


def _from_utf16(content: bytes) -> bytes:
    try:
        return content.decode("utf-16").encode()
    except UnicodeError:
        raise _binary() from None


def _binary() -> StokerError:
    return StokerError(
        "This does not look like a batch script: it is binary (it has NULL characters); run it with --wrap"
    )
