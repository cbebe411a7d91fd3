"""The cluster's time, which is the controller's.

Credentials and permits are dated on one machine and checked on another. So an agent takes the time
from the controller and carries it on by its uptime, and what its own clock says does not matter.
Commands have it from the agent's door.
"""

import time

# What the controller's clock read when this machine's monotonic one read 0.
_origin: float | None = None


def now() -> float:
    """This machine's own time, until it has heard the controller's."""
    return time.time() if _origin is None else _origin + time.monotonic()


def follow(controller_time: float) -> None:
    global _origin
    _origin = controller_time - time.monotonic()
