"""Each task's own copy of the output that is relayed to srun."""

import os
from contextlib import suppress


def append(path: str, owner: int, data: bytes) -> None:
    """The folder is the agent's, so the name can lead nowhere else. A full disk costs the copy, never the step."""
    with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
        os.fchown(file.fileno(), owner, -1)
        file.write(data)
