"""A daemon's log: text on a terminal, and anywhere else one JSON object to a line."""

import json
import logging
import os
import shutil
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from stoker.errors import StokerError
from stoker.text import legible

FORMAT_VARIABLE = "STOKER_LOG_FORMAT"
MAX_FILE_BYTES = 10 << 20

# Whatever else a record has, it was given as `extra`.
_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


def start_logging(file: Path, daemon: str) -> None:
    """Log to stderr. If that is `file`, keep it within MAX_FILE_BYTES."""
    style = os.environ.get(FORMAT_VARIABLE) or ("text" if sys.stderr.isatty() else "json")
    if style not in ("text", "json"):
        raise StokerError(f"{FORMAT_VARIABLE} must be text or json")
    handler = BoundedHandler(sys.stderr, file)
    handler.setFormatter(JsonFormatter(daemon) if style == "json" else _TextFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])


class JsonFormatter(logging.Formatter):
    def __init__(self, daemon: str) -> None:
        super().__init__()
        self._daemon = daemon

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "daemon": self._daemon,
            "source": record.name,
            "message": record.getMessage(),
        }
        entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class _TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        # The journal keeps the time itself.
        stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
        super().__init__(f"{stamp}%(levelname)s %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return legible(super().formatMessage(record))


class BoundedHandler(logging.StreamHandler[TextIO]):
    """The file is copied and emptied, not renamed, since the keeper and hooks append to it too."""

    def __init__(self, stream: TextIO, file: Path) -> None:
        super().__init__(stream)
        self._file = file

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            written = os.fstat(self.stream.fileno())
            if written.st_size > MAX_FILE_BYTES and os.path.samestat(written, self._file.stat()):
                self._set_aside()
        super().emit(record)

    def _set_aside(self) -> None:
        former = self._file.with_name(f"{self._file.name}.1")
        try:
            former.touch(0o600)
            shutil.copyfile(self._file, former)
        finally:
            os.ftruncate(self.stream.fileno(), 0)
