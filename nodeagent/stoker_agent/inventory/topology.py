"""Where each processor sits in the machine."""

from collections.abc import Iterable
from pathlib import Path

from stoker.binding import Processor


def read_topology(ids: Iterable[int], sysfs: Path = Path("/sys/devices/system/cpu")) -> list[Processor]:
    """The processors in physical order, so that a run of a node's CPUs shares cores, caches and memory.

    The kernel's own order often alternates between sockets, and puts a core's two threads far apart.
    """
    places = []
    for number in ids:
        folder = sysfs / f"cpu{number}"
        socket, core = (_number(folder / "topology" / name) for name in ("physical_package_id", "core_id"))
        numa_node = min((int(link.name.removeprefix("node")) for link in folder.glob("node[0-9]*")), default=0)
        places.append((socket, numa_node, core, number))
    return [Processor(number, socket, numa_node) for socket, numa_node, _, number in sorted(places)]


def _number(path: Path) -> int:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return 0
