"""Naming a volume, and where a job sees it: "datasets:/data:ro", "s3://bucket/runs:/out"."""

import posixpath
import re

from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import encode
from stoker_protos.job_pb2 import Job, Volume

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+@-]{0,63}")
_VOLUME = re.compile(r"(?P<source>.+):(?P<target>/(?!/)[^:]*)(?::(?P<mode>ro|rw))?")


def parse_volume(text: str) -> Volume:
    if not (match := _VOLUME.fullmatch(text)):
        raise StokerError("write a volume as NAME_OR_URI:/path, with :ro after it for read-only")
    if not is_name(match["source"]):
        check_uri(match["source"])
    target = encode(posixpath.normpath(match["target"]))
    return Volume(source=match["source"], target=target, read_only=match["mode"] == "ro")


def is_name(source: str) -> bool:
    return bool(_NAME.fullmatch(source))


def check_uri(uri: str) -> None:
    if re.match(r"\w+://[^/]*@", uri):
        raise StokerError("a volume's URI is shown to other users, so it may not hold a credential")
    if not uri.startswith("/") and ":" not in uri:
        raise StokerError(f"{quoted(uri)} is neither a volume's name, an absolute path nor a URI")


def writes_to_store(job: Job) -> bool:
    """What it writes to some volume is uploaded afterwards, and that may fail."""
    return any(not volume.read_only and not volume.uri.startswith("/") for volume in job.volumes)
