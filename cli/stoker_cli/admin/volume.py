"""stoker volume: list what a volume holds, and copy files in and out."""

import asyncio
import os
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

import typer

from stoker.client import Cluster, find_layout
from stoker.errors import NotFound, StokerError
from stoker.spelling import nearest, quoted
from stoker.volumes import is_name, parse_uri
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import say
from stoker_cli.volumes import Location, locate
from stoker_protos.cluster_pb2 import NamedVolume

_FORMS = "NAME:PATH, s3://BUCKET/PATH, nfs://HOST/EXPORT//PATH or rclone's REMOTE:PATH"

volume = typer.Typer(help="List volumes and their files, and copy files in and out.", no_args_is_help=True)


@volume.command()
def ls(
    place: Annotated[str | None, typer.Argument(help=f"{_FORMS}. Default: list the cluster's volumes.")] = None,
    recursive: Annotated[bool, typer.Option("--recursive", "-R", help="List the folders below it too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the cluster's volumes, or the files in one."""
    if place is None:
        _list_volumes(asyncio.run(_named_volumes()), as_json)
        return
    items = sorted(_find(place).location.items(recursive), key=lambda item: item.name)
    if as_json:
        print_json([asdict(item) for item in items])
        return
    for item in items:
        modified = time.strftime("%Y-%m-%d %H:%M", time.localtime(item.modified_at))
        say(f"{'':31}{item.name}/" if item.is_folder else f"{modified} {item.size:13} {item.name}")


@volume.command()
def cp(
    source: Annotated[str, typer.Argument(help="A file, or a folder whose contents are copied.")],
    destination: Annotated[str, typer.Argument(help=f"One of the two is here, and the other {_FORMS}.")],
) -> None:
    """Copy a file or a folder into a volume, or out of one."""
    if _is_in_volume(source) == _is_in_volume(destination):
        raise StokerError(f"give one path on this machine, and one in a volume: {_FORMS}")
    if _is_in_volume(source):
        _find(source).location.download(destination)
        return
    os.stat(source)
    found = _find(destination)
    if found.read_only:
        raise StokerError(f"{found.location.title} is in a read-only volume")
    keeps_name = found.is_folder and not os.path.isdir(source)
    found.location.upload(source, os.path.basename(source) if keeps_name else "")


@dataclass(frozen=True)
class _Found:
    location: Location
    read_only: bool
    # As far as its spelling tells.
    is_folder: bool


def _is_in_volume(text: str) -> bool:
    """As for scp, ./ makes a local path of one with a colon."""
    return ":" in text.partition("/")[0]


def _find(text: str) -> _Found:
    head, _, path = text.partition(":")
    if not is_name(text):
        parse_uri(text)
    if path.startswith("//") or not is_name(head):
        return _find_by_uri(text)
    named = _volumes_if_any(required=is_name(text))
    if not (volume := next((volume for volume in named if volume.name == head), None)):
        if not is_name(text):
            return _find_by_uri(text)
        close = nearest(text, [volume.name for volume in named])
        advice = f"did you mean {close}?" if close else "`stoker volume ls` lists them"
        raise NotFound(f"there is no volume {quoted(text)}; {advice}")
    if ".." in path.split("/"):
        raise StokerError("a path in a volume may not have .. in it")
    location = locate(text, head, path.lstrip("/"), named)
    return _Found(location, volume.read_only, is_folder=not path or path.endswith("/"))


def _find_by_uri(text: str) -> _Found:
    title, mark, query = text.partition("?") if "://" in text else (text, "", "")
    source, path = text, ""
    if export := re.fullmatch(r"(nfs://[^/]*/.*?)//(.*)", title):
        source, path = export[1] + mark + query, export[2]
    is_top = bool(re.fullmatch(r"\w+://[^/]*", title)) or (title.startswith("nfs://") and not path)
    return _Found(locate(title, source, path, ()), False, is_top or title.endswith(("/", ":")))


def _volumes_if_any(required: bool) -> Sequence[NamedVolume]:
    """A user's own remote needs no cluster."""
    try:
        return asyncio.run(_named_volumes())
    except StokerError:
        if required:
            raise
        return ()


async def _named_volumes() -> Sequence[NamedVolume]:
    async with Cluster.at(find_layout(os.environ)) as cluster:
        return (await cluster.describe_cluster()).volumes


def _list_volumes(named: Sequence[NamedVolume], as_json: bool) -> None:
    if as_json:
        print_json([{"name": each.name, "uri": each.uri, "read_only": each.read_only} for each in named])
    elif named:
        print_table(
            ("NAME", "MODE", "URI"), ((each.name, "ro" if each.read_only else "rw", each.uri) for each in named)
        )
    else:
        say("This cluster names no volumes for you. --volume also takes a folder, nfs://, s3:// or an rclone remote.")
