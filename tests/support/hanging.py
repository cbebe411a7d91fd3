"""`hanging.py MOUNTPOINT BACKING`: a FUSE file system that answers no open or write while BACKING/hang exists.

The kernel does not give up a request that has been read, so a process that waits for one cannot be killed.
"""

import os
import sys
import time
from pathlib import Path

os.environ["FUSE_LIBRARY_NAME"] = "fuse3"
import mfusepy


class Hanging:
    use_ns = True

    def __init__(self, backing):
        self._backing = backing

    def init(self, path):
        print("ready", flush=True)

    def getattr(self, path, file=None):
        status = os.lstat(self._backing + path)
        return {"st_mode": status.st_mode | 0o777, "st_size": status.st_size, "st_nlink": status.st_nlink}

    def create(self, path, mode, flags):
        return self.open(path, flags)

    def open(self, path, flags):
        self._hang(path)
        return os.open(self._backing + path, flags)

    def read(self, path, size, offset, file):
        return os.pread(file, size, offset)

    def write(self, path, data, offset, file):
        self._hang(path)
        return os.pwrite(file, data, offset)

    def release(self, path, file):
        os.close(file)

    def _hang(self, path):
        while Path(self._backing, "hang").exists():
            Path(f"{self._backing}{path}.waits").touch()
            time.sleep(0.05)


if __name__ == "__main__":
    mountpoint, backing = sys.argv[1:]
    mfusepy.FUSE(Hanging(backing), mountpoint, foreground=True, allow_other=True, max_threads=100)
