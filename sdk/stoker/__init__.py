"""Stoker's shared vocabulary. Only the names in `__all__` are public."""

from stoker.errors import StokerError

__version__ = "0.1.0"
__all__ = ["StokerError", "__version__"]
