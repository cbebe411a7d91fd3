"""Naming a volume, and where a job sees it: "datasets:/data:ro", "s3://bucket/runs:/out".

A URI is part of its job's record, which other users can read. So it holds nothing but a place, and
an error never cites one that might hold more.
"""

import posixpath
import re
from dataclasses import dataclass, field

from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import encode
from stoker_protos.job_pb2 import Job, Volume

_MAX_CHARACTERS = 2048
_FORMS = "a volume's name, /folder, nfs://HOST/PATH, s3://BUCKET/PREFIX, oss://BUCKET/PREFIX or rclone's REMOTE:PATH"
_NO_CREDENTIALS = "a volume's URI is shown to other users, so it may not hold a credential"
_WHERE_THEY_GO = "put it in your rclone.conf, or in AWS_* variables"
_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+@-]{0,63}")
_VOLUME = re.compile(r"(?P<source>.+):(?P<target>/(?!/)[^:]*)(?::(?P<mode>ro|rw))?", re.DOTALL)
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?P<authority>[^/?]*)(?P<path>[^?]*)(?:\?(?P<query>.*))?")
_REMOTE = re.compile(r"(?P<name>\w(?:[\w.+@ -]*[\w.+@-])?):(?P<path>.*)")
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}")
_SERVER = re.compile(r"(?P<host>[A-Za-z0-9][A-Za-z0-9_.-]{0,252}|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?")
# What may follow the "?", each with its pattern and an example.
_BUCKET_SETTINGS = {
    "endpoint": (rf"(?:https?://)?{_SERVER.pattern}(?:/[\w./-]*)?", "https://minio.lab.example:9000"),
    "region": (r"[\w-]{1,64}", "eu-west-1"),
    "provider": (r"\w{1,64}", "Minio"),
    "anonymous": ("true", "true"),
}
_EXPORT_SETTINGS = {"version": (r"3|4|4\.[012]", "4.1"), "mountport": ("[0-9]{1,5}", "20048")}


@dataclass(frozen=True)
class Folder:
    """On each node."""

    path: str


@dataclass(frozen=True)
class Export:
    """Of an NFS server."""

    host: str
    path: str
    # 0 for wherever the server says that they are.
    port: int = 0
    mountport: int = 0
    version: str = ""


@dataclass(frozen=True)
class Bucket:
    """In a store that speaks S3."""

    name: str
    prefix: str = ""
    settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Remote:
    """Of an rclone configuration."""

    name: str
    path: str


Store = Bucket | Remote
Place = Folder | Export | Store


def parse_volume(text: str) -> Volume:
    if not (match := _VOLUME.fullmatch(text)):
        raise StokerError("write a volume as NAME_OR_URI:/path, with :ro after it for read-only")
    if not is_name(match["source"]):
        check_uri(match["source"])
    target = posixpath.normpath(match["target"])
    if target == "/" or f"{target}/".startswith(_KERNEL_FOLDERS) or "\0" in target or len(target) > _MAX_CHARACTERS:
        raise StokerError(f"a volume cannot be mounted at {quoted(target)}; choose a folder such as /mnt/data")
    return Volume(source=match["source"], target=encode(target), read_only=match["mode"] == "ro")


def is_name(source: str) -> bool:
    return bool(_NAME.fullmatch(source))


def check_uri(uri: str) -> None:
    parse_uri(uri)


def parse_uri(uri: str) -> Place:
    if not uri.isprintable() or len(uri) > _MAX_CHARACTERS:
        raise StokerError(f"a volume's URI is printable UTF-8, of at most {_MAX_CHARACTERS} characters")
    if uri.startswith("/"):
        return Folder(uri)
    if re.match(r"[\w+.-]+://(?:[^/?]*@|[^/?:\[]*:(?![0-9]*/)[^?]*@)", uri):
        raise StokerError(f"{_NO_CREDENTIALS}; {_WHERE_THEY_GO}")
    if url := _URL.fullmatch(uri):
        return _parse_url(url["scheme"].lower(), url["authority"], url["path"], url["query"] or "")
    if re.match(r":|[^:/]*,", uri):
        raise StokerError(f"{_NO_CREDENTIALS}, as rclone's connection strings can; make a remote with `rclone config`")
    if remote := _REMOTE.fullmatch(uri):
        return Remote(remote["name"], remote["path"])
    raise StokerError(f"{quoted(uri)} is not {_FORMS}")


def writes_to_store(job: Job) -> bool:
    """What it writes to some volume is uploaded afterwards, and that may fail."""
    return any(not volume.read_only and not volume.uri.lower().startswith(("/", "nfs://")) for volume in job.volumes)


def volume_holding(job: Job, path: bytes) -> tuple[Volume, bytes] | None:
    """The innermost of the job's volumes that `path` lies in, and its path from there."""
    path = posixpath.normpath(path)
    for volume in sorted(job.volumes, key=lambda volume: -len(volume.target)):
        if path.startswith(volume.target + b"/"):
            return volume, path[len(volume.target) + 1 :]
    return None


def _parse_url(scheme: str, authority: str, path: str, query: str) -> Place:
    if scheme not in ("nfs", "s3", "oss"):
        raise StokerError(f"{quoted(f'{scheme}://')} is no kind of volume; give {_FORMS}")
    if ".." in path.split("/"):
        raise StokerError("a volume's URI may not have .. in its path")
    if scheme == "nfs":
        return _parse_export(authority, path, _settings(query, _EXPORT_SETTINGS))
    if not _BUCKET.fullmatch(authority):
        raise StokerError(f"write a bucket as {scheme}://BUCKET/PREFIX, and its server as ?endpoint=URL after that")
    implied = {"provider": "Alibaba"} if scheme == "oss" else {}
    return Bucket(authority, path.strip("/"), implied | _settings(query, _BUCKET_SETTINGS))


def _parse_export(authority: str, path: str, settings: dict[str, str]) -> Export:
    if not (server := _SERVER.fullmatch(authority)) or not path:
        raise StokerError("write an NFS export as nfs://HOST/PATH or nfs://HOST:PORT/PATH")
    port, mountport = int(server["port"] or 0), int(settings.get("mountport", 0))
    if max(port, mountport) > 65535:
        raise StokerError("a port is at most 65535")
    return Export(server["host"], path, port, mountport, settings.get("version", ""))


def _settings(query: str, known: dict[str, tuple[str, str]]) -> dict[str, str]:
    settings = {}
    for item in filter(None, query.split("&")):
        name, _, value = item.partition("=")
        if name not in known:
            raise StokerError(f"after ? this URI takes only {', '.join(known)}: {_NO_CREDENTIALS}")
        pattern, example = known[name]
        if not re.fullmatch(pattern, value, re.ASCII):
            raise StokerError(_NO_CREDENTIALS if "@" in value else f"write it as in {name}={example}")
        settings[name] = value
    return settings
