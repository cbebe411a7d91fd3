"""The job's private TMPDIR, which is what retention keeps."""

import logging
import os
import stat
import tempfile
from contextlib import suppress
from functools import partial

from stoker.errors import NotPermitted, Unavailable
from stoker_agent.core.jobs import LONGEST_SCRATCH_NAME, MAX_SCRATCH_BYTES
from stoker_agent.core.state import JobRecord
from stoker_agent.hooks.hook import Hook
from stoker_agent.keeper.protocol import Account, Finished, RemoveTree
from stoker_agent.keepers import Keepers

_SHARED_AND_STICKY = stat.S_ISVTX | stat.S_IRWXO

log = logging.getLogger(__name__)


def scratch_root() -> str:
    """The agent's own TMPDIR if that is short enough and, where there are many users, is like /tmp."""
    root = tempfile.gettempdir()
    fits = len(os.fsencode(root)) + LONGEST_SCRATCH_NAME <= MAX_SCRATCH_BYTES
    serves_all = os.geteuid() != 0 or os.stat(root).st_mode & _SHARED_AND_STICKY == _SHARED_AND_STICKY
    return root if fits and serves_all else "/tmp"


class Scratch(Hook):
    async def prepare(self, record: JobRecord, account: Account) -> None:
        make_scratch(record, account)

    async def release(self, record: JobRecord) -> None:
        if not record.retain_until:
            await self.discard(record)

    async def discard(self, record: JobRecord) -> None:
        # A folder that is held open loses only its name, and its blocks are freed when it is closed.
        with suppress(OSError):
            self._site.sweeper.add(partial(os.close, os.open(record.scratch, os.O_PATH | os.O_NOFOLLOW)))
        await remove_scratch(record, self._site.keepers)


def make_scratch(record: JobRecord, account: Account) -> None:
    """Also again, since many scripts tidy up with `rm -rf $TMPDIR`."""
    with suppress(FileExistsError):
        os.mkdir(record.scratch, 0o700)
    # The parent is sticky, so a folder of ours stays ours between the check and the change.
    found = os.lstat(record.scratch)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid not in (os.geteuid(), account.uid):
        raise NotPermitted(f"someone else has taken the name of its scratch folder, {record.scratch}")
    if found.st_uid != account.uid:
        os.lchown(record.scratch, account.uid, account.gid)


async def remove_scratch(record: JobRecord, keepers: Keepers) -> None:
    with suppress(OSError):
        os.rmdir(record.scratch)
    if os.path.lexists(record.scratch):
        await remove_as_user(record, record.scratch, keepers)


async def remove_as_user(record: JobRecord, path: str, keepers: Keepers) -> None:
    """What cannot be removed is left: a job must not drain a node."""
    if not record.account:
        return
    result = None
    with suppress(Unavailable):
        async with keepers.converse(keepers.current, RemoveTree(record.account, path)) as link:
            result, _ = await link.receive()
    if result != Finished():
        cause = result.error if isinstance(result, Finished) else "the keeper was lost"
        log.warning("job %s: cannot remove %s: %s", record.key, path, cause)
