"""A token as its bearer has it: one word to paste, which also says where the controller is and whom to trust."""

import base64
import re
import ssl
import zlib
from pathlib import Path

from google.protobuf.message import DecodeError

from stoker.errors import StokerError
from stoker_protos.access_pb2 import Login

# It lets a scanner find a token that has got into a repository.
_PREFIX = "stoker_"
_CHECK_BYTES = 4


def as_text(login: Login) -> str:
    content = login.SerializeToString()
    return _PREFIX + base64.urlsafe_b64encode(content + _check(content)).decode().rstrip("=")


def from_text(text: str) -> Login:
    """A mail or a chat may have quoted it or broken it into lines, and the whole command may have been pasted."""
    word = re.sub(r"[^A-Za-z0-9_-]", "", text.partition(_PREFIX)[2])
    try:
        whole = base64.urlsafe_b64decode(word + "==")
        content, check = whole[:-_CHECK_BYTES], whole[-_CHECK_BYTES:]
        if content and check == _check(content):
            return Login.FromString(content)
    except (ValueError, DecodeError):
        pass
    raise StokerError("that is not a whole token: copy it again, or make another with `stoker token create`")


def load(path: Path) -> Login | None:
    """`stoker logout` leaves the file empty."""
    try:
        return from_text(text) if (text := path.read_text(errors="replace")) else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StokerError(f"cannot read {path}: {error.strerror}") from None
    except StokerError:
        raise StokerError(f"{path} is damaged: run `stoker login` again") from None


def proof_of(login: Login) -> bytes:
    """What goes with each call."""
    return Login(token_id=login.token_id, secret=login.secret).SerializeToString()


def authority_of(login: Login) -> bytes:
    """In PEM."""
    return ssl.DER_cert_to_PEM_cert(login.authority).encode()


def _check(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECK_BYTES, "big")
