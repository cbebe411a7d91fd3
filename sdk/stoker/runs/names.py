"""What the parts of a run may be called. The options check it for the user's sake, and the controller for its own."""

import re

from stoker.errors import StokerError
from stoker.quotas import ROOT
from stoker.spelling import quoted
from stoker.text import encode
from stoker_protos.job_pb2 import Flag

MAX_FLAGS = 256
MAX_FLAG_BYTES = 4096
MAX_SETUP_BYTES = 64 << 10

_NAME = re.compile(r"\w[\w.-]{0,63}")
_FLAG_NAME = re.compile(r"\w[\w./:-]{0,127}")
_TREE = re.compile(r"[0-9a-f]{64}")


def checked_name(text: str) -> str:
    """Of an experiment."""
    if not _NAME.fullmatch(text):
        raise StokerError(f"{quoted(text)} is not a name; use up to 64 letters, digits, dots, dashes and underscores")
    return text


def workspace_named(account: str) -> str:
    """Everyone may be in the root account, so that is no workspace."""
    return "" if account.lower() == ROOT else account.lower()


def checked_tree(text: str) -> str:
    if not _TREE.fullmatch(text):
        raise StokerError(f"{quoted(text)} is not a snapshot's id, which has 64 hexadecimal digits")
    return text


def checked_flag(name: str, value: str) -> Flag:
    if not _FLAG_NAME.fullmatch(name):
        raise StokerError(f"{quoted(name)} is not a flag's name; use up to 128 letters, digits and any of _-./:")
    if len(content := encode(value)) > MAX_FLAG_BYTES:
        raise StokerError(f"the flag {name} passes the limit of {MAX_FLAG_BYTES} bytes; put its value in a file")
    if "\0" in value or content.decode(errors="replace") != value:
        raise StokerError(f"the value of the flag {name} is not text in UTF-8")
    return Flag(name=name, value=value)


def parse_flag(text: str) -> Flag:
    name, equals, value = text.partition("=")
    if not equals:
        raise StokerError(f"{quoted(text)} has no value; write a flag as in dropout=0.3")
    return checked_flag(name.removeprefix("--"), value)
