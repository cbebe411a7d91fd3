"""The text of a configuration file, however an editor saved it."""

import codecs
import re
from pathlib import Path

from stoker.errors import StokerError
from stoker.text import decode

MAX_BYTES = 16 << 20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise StokerError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise StokerError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a configuration file")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        text = decode(content.removeprefix(codecs.BOM_UTF8))
    if "\0" in text:
        raise StokerError(f"{path} is not a text file: save it as UTF-8")
    # No-break spaces come with text that was pasted from a web page.
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
