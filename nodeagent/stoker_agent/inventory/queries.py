"""Asking NVML for what it may not have."""

from collections.abc import Callable
from typing import Any

import pynvml


def optional(query: Callable[..., Any], *arguments: object) -> Any:
    """A figure, or None if this model, driver or user does not get it. Only a GPU that is gone is an error."""
    try:
        return query(*arguments)
    except pynvml.NVMLError_GpuIsLost:
        raise
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None
