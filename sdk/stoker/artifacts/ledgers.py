"""What has been collected of one run, by which a user's edit is told from a file that is merely out of date.

runs/.stoker/NAME/job       which run runs/NAME is, since two clusters can each have a job 7
runs/.stoker/NAME/ledger-1  a line of JSON for each file, written before the file is put in its place
runs/.stoker/NAME/*.part    downloads that are not finished
"""

import errno
import fcntl
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedRandom

from stoker.artifacts.placing import opened_folder
from stoker_protos.job_pb2 import Job

_HOME = b".stoker"
_PART = ".part"


class Ledger:
    def __init__(self, name: str, folder: int, file: BufferedRandom) -> None:
        # Of the run's folder.
        self.name = name
        self.folder, self._file = folder, file
        # By path: the digest of each version that was collected.
        self.versions: defaultdict[bytes, dict[str, str]] = defaultdict(dict)

    def try_to_open(self) -> bool:
        """False while another process is collecting the same run."""
        try:
            _lock(self._file, fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self._file.seek(0)
        for line in self._file:
            # A crash may have cut one short.
            with suppress(ValueError, TypeError):
                path, version, digest = json.loads(line)
                self.versions[os.fsencode(path)][version] = digest
        return True

    def record(self, path: bytes, version: str, digest: str) -> None:
        self.versions[path][version] = digest
        self._file.write(b"\n" + json.dumps([os.fsdecode(path), version, digest]).encode())
        self._file.flush()

    def part_size(self, version: str) -> int:
        try:
            return os.lstat(version + _PART, dir_fd=self.folder).st_size
        except FileNotFoundError:
            return 0

    def open_part(self, version: str, mode: int) -> BufferedRandom:
        return _open(self.folder, version + _PART, mode)

    def move_part(self, version: str, folder: int, name: bytes) -> None:
        os.replace(version + _PART, name, src_dir_fd=self.folder, dst_dir_fd=folder)

    def drop_part(self, version: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(version + _PART, dir_fd=self.folder)

    def drop_parts(self, *, but: set[str]) -> None:
        for version in {name.removesuffix(_PART) for name in os.listdir(self.folder) if name.endswith(_PART)} - but:
            self.drop_part(version)


@contextmanager
def ledger_of(runs: int, job: Job) -> Iterator[Ledger]:
    """Its folder is runs/7, or runs/7.2 if that is another job 7's."""
    identity = b"%d %.6f\n" % (job.id, job.submitted_at)
    for number in itertools.count(1):
        name = f"{job.id}.{number}" if number > 1 else str(job.id)
        with ExitStack() as stack:
            folder = stack.enter_context(opened_folder(runs, _HOME + b"/" + name.encode()))
            with _open(folder, "job", 0o666) as file:
                _lock(file)
                file.seek(0)
                if (owner := file.read()) and owner != identity and _exists(runs, name):
                    continue
                if owner != identity:
                    file.truncate(0)
                    file.write(identity)
            yield Ledger(name, folder, stack.enter_context(_open(folder, "ledger-1", 0o666)))
            return


def _open(folder: int, name: str, mode: int) -> BufferedRandom:
    return open(os.open(name, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, mode, dir_fd=folder), "a+b")


def _lock(file: BufferedRandom, flags: int = 0) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | flags)
    except OSError as error:
        # Many a cluster's home has no locks.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise


def _exists(folder: int, name: str) -> bool:
    return os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False)
