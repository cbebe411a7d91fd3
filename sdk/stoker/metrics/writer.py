"""`stoker.log`. A run whose Python lacks Stoker imports this very file as `stoker`, so it needs only Python 3.7."""

from __future__ import annotations

import json
import os
import time
import warnings
from typing import SupportsFloat, SupportsInt

__all__ = ["log"]


def log(step: SupportsInt | None = None, **metrics: SupportsFloat) -> None:
    """Record metrics of the run that this process is part of, as in `stoker.log(step=3, loss=0.1)`.

    A value is anything that `float` takes, such as a tensor with one element. Outside a run nothing is written.
    What cannot be recorded gives a warning, never an exception: no metric is worth a week of training.
    """
    line: dict[str, float] = {}
    for name, value in {"step": step, **metrics}.items():
        try:
            if value is not None:
                line[name] = int(value) if name == "step" else float(value)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError, RuntimeError):
            warnings.warn(f"stoker.log: {name} is not a single number, and is left out", stacklevel=2)
    folder = os.environ.get("STOKER_OUTPUT_DIR")
    if not folder:
        return
    try:
        os.makedirs(folder, exist_ok=True)
        # One appending write, so that the lines of several processes never mix.
        with open(os.path.join(folder, "metrics.jsonl"), "ab", buffering=0) as file:
            file.write(json.dumps({**line, "wall_time": time.time()}).encode() + b"\n")
    except OSError as error:
        warnings.warn(f"stoker.log: cannot write to {folder}: {error.strerror}", stacklevel=2)
