"""Slurm's --container: an OCI bundle. Its root, variables, directory and bind mounts are used, and nothing else."""

import json
import posixpath
from typing import Any

from stoker.errors import StokerError
from stoker_agent.core.containers import Contents
from stoker_agent.keeper.protocol import Account, Chunk, Finished, ReadFile
from stoker_agent.keepers import Keepers

_MAX_CONFIG_BYTES = 1 << 20
# The container has its own of each.
_PROVIDED = ("/proc", "/sys", "/dev")


async def read_bundle(keepers: Keepers, account: Account, folder: str) -> Contents:
    path = posixpath.join(folder, "config.json")
    async with keepers.converse(keepers.current, ReadFile(account, path, 0)) as link:
        reply, text = await link.receive()
    if not isinstance(reply, Chunk):
        cause = reply.error if isinstance(reply, Finished) else "the keeper was lost"
        raise StokerError(f"cannot read {path}: {cause}; --container takes an OCI bundle, --container-image an image")
    if reply.file_size > _MAX_CONFIG_BYTES:
        raise StokerError(f"{path} is larger than {_MAX_CONFIG_BYTES >> 20} MB")
    return parse_bundle(folder, text)


def parse_bundle(folder: str, text: bytes) -> Contents:
    try:
        config = json.loads(text)
        process = config.get("process") or {}
        return Contents(
            root=posixpath.normpath(posixpath.join(folder, config["root"]["path"])),
            environment=dict(str(entry).split("=", 1) for entry in process.get("env") or ()),
            entrypoint=[],
            directory=posixpath.join("/", process.get("cwd", "")),
            mounts=[_bind(folder, mount) for mount in config.get("mounts") or () if _is_users_bind(mount)],
            read_only=bool(config["root"].get("readonly")),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else error
        raise StokerError(f"{folder}/config.json is not an OCI bundle's configuration: {detail}") from None


def _is_users_bind(mount: Any) -> bool:
    is_bind = mount.get("type") == "bind" or {"bind", "rbind"} & set(mount.get("options") or ())
    return bool(is_bind) and mount["destination"].rstrip("/") not in _PROVIDED


def _bind(folder: str, mount: Any) -> tuple[str, str, list[str]]:
    flags = [flag for flag in ("ro", "nosuid", "nodev", "noexec") if flag in (mount.get("options") or ())]
    return posixpath.join(folder, mount["source"]), mount["destination"], flags
