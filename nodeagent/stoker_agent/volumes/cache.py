"""Reading rclone's cache, which says what is still to be uploaded whether or not rclone is alive.

Each file under vfs/ has a note in JSON under vfsMeta/. It is marked Dirty before the first write
returns, and so before the job ends, and stays so until the store has the file.
"""

import json
import os
from enum import Enum, auto
from pathlib import Path


class State(Enum):
    STORED = auto()
    WAITING = auto()
    # A file of the store that was being changed, and was not closed or not downloaded whole.
    PARTIAL = auto()
    # Its note is being written, or could not be.
    UNKNOWN = auto()


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files, self._notes = folder / "files", folder / "notes"

    def note_top(self) -> bool:
        """Only rclone knows what it calls the volume's top, but in a new cache that is the innermost folder."""
        folders = [Path(folder) for folder, _, _ in os.walk(self._folder / "vfs")]
        if len(folders) < 2:
            return False
        self._files.symlink_to(folders[-1])
        self._notes.symlink_to(self._folder / "vfsMeta" / folders[-1].relative_to(folders[0]))
        return True

    def path(self, name: str) -> Path:
        return self._files / name

    def unstored(self) -> dict[str, State]:
        """By their paths in the volume."""
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(self._files) for name in names)
        states = ((name, self.state(name)) for name in (os.path.relpath(path, self._files) for path in paths))
        return {name: state for name, state in states if state is not State.STORED}

    def state(self, name: str) -> State:
        try:
            note = json.loads((self._notes / name).read_bytes())
            if not note["Dirty"]:
                return State.STORED
            # What the cache has of a file is noted only as it is closed, but of a new one it has all that there is.
            is_new, present = not note["Fingerprint"], sum(part["Size"] for part in note["Rs"] or ())
            is_whole = is_new or present >= self.path(name).stat().st_size
        except (OSError, ValueError, KeyError, TypeError):
            return State.UNKNOWN
        return State.WAITING if is_whole else State.PARTIAL
