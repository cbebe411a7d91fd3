"""From a job's record to its plan."""

import os
import secrets
import stat
from pathlib import Path

from stoker import rclone
from stoker.environment import from_entries
from stoker.errors import StokerError
from stoker.text import decode
from stoker.volumes import Bucket, Export, Folder, Store, is_name, parse_uri
from stoker_agent.accounts import own_account
from stoker_agent.core.environment import SYSTEM_PATH
from stoker_agent.core.state import JobRecord
from stoker_agent.keeper.protocol import Account, Bind
from stoker_agent.volumes.plan import ExportMount, Mount, Plan, StoreMount, own_variables
from stoker_agent.volumes.session import Session
from stoker_protos.job_pb2 import Volume

_SITE_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE")


def binds(record: JobRecord, session: Session) -> list[Bind]:
    """Outer targets come first, so that none covers another."""
    found = []
    for index, volume in enumerate(record.job.volumes):
        place = parse_uri(volume.uri)
        source = place.path if isinstance(place, Folder) else _point(session, index)
        found.append(Bind(source, decode(volume.target), volume.read_only))
    return sorted(found, key=lambda bind: bind.target)


def needs_mounting(record: JobRecord) -> bool:
    return not all(isinstance(parse_uri(volume.uri), Folder) for volume in record.job.volumes)


def plan(record: JobRecord, user: Account, session: Session, caches: Path, keeper: str, node: str) -> Plan:
    token = secrets.token_hex(4)
    mounts: list[Mount] = []
    for index, volume in enumerate(record.job.volumes):
        place, point = parse_uri(volume.uri), _point(session, index)
        title = f"{volume.source.partition('?')[0]} at {decode(volume.target)}"
        common = (title, point, volume.read_only, user)
        if isinstance(place, Export):
            trusted = is_name(volume.source) or all(own.source != volume.source for own in record.job.request.volumes)
            mounts.append(ExportMount(*common, user, f"{point}.lock", place, trusted))
        elif isinstance(place, Store):
            try:
                server, access = _access(record, user, volume, place)
            except StokerError as error:
                raise StokerError(f"cannot mount {title} on {node}: {error}") from None
            folder = str(caches / f"{record.key}-{token}-{index}")
            must_hold_files = volume.read_only and isinstance(place, Bucket) and bool(place.prefix)
            source = f"{volume.source}:" if is_name(volume.source) else volume.source
            mounts.append(StoreMount(*common, server, f"{point}.lock", source, access, folder, must_hold_files))
    return Plan(keeper, token, mounts, record.settings.upload_timeout_seconds, node)


def _point(session: Session, index: int) -> str:
    return str(session.folder / str(index))


def _access(record: JobRecord, user: Account, volume: Volume, store: Store) -> tuple[Account, rclone.Access]:
    """Whoever runs rclone can read its credentials, and whoever sets its variables can make it run anything."""
    file = next((named.credentials_file for named in record.volumes if named.name == volume.source), "")
    if not file:
        login = {"HOME": user.home, "USER": user.name, "PATH": SYSTEM_PATH}
        return user, rclone.as_user(store, login | from_entries(record.inheritance.environment))
    try:
        mode = os.stat(file).st_mode
    except OSError as error:
        raise StokerError(f"its credentials_file {file}: {error.strerror}") from None
    if mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise StokerError(f"its credentials_file {file} is open to other users; an admin must chmod 600 it")
    environment = {"HOME": os.path.expanduser("~"), "PATH": SYSTEM_PATH} | own_variables(*_SITE_VARIABLES)
    return own_account(), rclone.as_site(store, volume.source, file, environment)
