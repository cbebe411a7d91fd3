"""The controller's database, SQLite or PostgreSQL: commit a batch, load what is live, search what is over."""

import importlib
import sys


def _import_sqlite_utils_alone() -> None:
    """It imports pandas and NumPy where they are installed, which would double the time that a start takes."""
    hidden = {"numpy", "pandas"} - sys.modules.keys()
    for name in hidden:
        sys.modules[name] = None  # type: ignore[assignment]
    try:
        importlib.import_module("sqlite_utils")
    finally:
        for name in hidden:
            del sys.modules[name]


_import_sqlite_utils_alone()
