"""Where the cache keeps things, and the removal of what it no longer lists."""

import logging
import os
import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from stoker.errors import Unavailable
from stoker_agent.keeper.protocol import Account, Finished, RemoveTree
from stoker_agent.keepers import Keepers

log = logging.getLogger(__name__)


class Folders:
    """Users may pass through to their own folder of unpacked images, and see nothing else."""

    def __init__(self, node_folder: Path) -> None:
        self.top = node_folder.absolute() / "images"
        self.users, self.downloads, self.fetches = (self.top / name for name in ("users", "downloads", "fetches"))
        for folder in (self.top, self.users):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o711)
        for folder in (self.downloads, self.fetches):
            folder.mkdir(mode=0o700, exist_ok=True)

    def unpacked(self, uid: int, name: str) -> Path:
        return self.users / str(uid) / name

    def admit(self, account: Account) -> None:
        folder = self.users / str(account.uid)
        folder.mkdir(mode=0o700, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(folder, account.uid, account.gid)

    async def sweep(self, keepers: Keepers, keep: Container[str]) -> None:
        """Remove every other unpacked image, as its user: evicted, failed half way, or left by a crash."""
        doomed = [path for folder in self.users.iterdir() for path in _contents(folder) if path.name not in keep]
        for path in doomed:
            owner = path.parent.stat()
            account = Account(path.parent.name, owner.st_uid, owner.st_gid, [], home="/", shell="")
            with suppress(Unavailable):
                async with keepers.converse(keepers.current, RemoveTree(account, str(path))) as link:
                    result, _ = await link.receive()
                if isinstance(result, Finished) and result.error:
                    log.warning("cannot remove %r: %s", str(path), result.error)


def _contents(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.iterdir())
    return []


async def remove_images(node_folder: Path, keepers: Keepers) -> None:
    """Remove the whole cache of a node whose agent has stopped."""
    if (node_folder / "images").exists():
        folders = Folders(node_folder)
        if any(map(_contents, folders.users.iterdir())):
            await keepers.ensure_current()
            await folders.sweep(keepers, keep=())
            await keepers.end(keepers.names)
        shutil.rmtree(folders.top, ignore_errors=True)
