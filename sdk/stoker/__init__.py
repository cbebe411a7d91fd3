"""Stoker's Python API, and the vocabulary that its programs share. Only the names in `__all__` are public."""

from stoker.errors import StokerError

# Type checkers take this for typing's own, which would cost every command and training program its import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from stoker.api.job import Job, Status
    from stoker.api.listing import list_runs
    from stoker.api.local_cluster import LocalCluster
    from stoker.api.scripts import submit
    from stoker.api.training import Sweep, sweep, train
    from stoker.metrics.writer import log

__version__ = "0.1.0"
__all__ = [
    "Job",
    "LocalCluster",
    "Status",
    "StokerError",
    "Sweep",
    "__version__",
    "list_runs",
    "log",
    "submit",
    "sweep",
    "train",
]

# Each is imported when it is first used, since gRPC alone takes over 100 ms.
_HOMES = {
    "Job": "api.job",
    "LocalCluster": "api.local_cluster",
    "Status": "api.job",
    "Sweep": "api.training",
    "list_runs": "api.listing",
    "log": "metrics.writer",
    "submit": "api.scripts",
    "sweep": "api.training",
    "train": "api.training",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'stoker' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"stoker.{_HOMES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
