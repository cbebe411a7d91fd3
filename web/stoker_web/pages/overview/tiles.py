"""Every GPU as a tile, a page at a time, below a map of them all."""

import math
from collections.abc import Sequence
from itertools import groupby

from nicegui import ui

from stoker.gpus import ListedGpu
from stoker.text import legible
from stoker_web import widgets
from stoker_web.narrowing import Filters, Narrowing
from stoker_web.pager import Pager
from stoker_web.view import View

_PAGE_TILES = 64
_MOST_MAPPED = 128 * _PAGE_TILES
_GIB = 2**30
# A GPU that is held with less load than this is being wasted.
_IDLE_PERCENT = 5


def is_in_trouble(gpu: ListedGpu) -> bool:
    return gpu.health in ("faulty", "unknown") or any(owner.hung for owner in gpu.owners)


def _is_idle(gpu: ListedGpu) -> bool:
    return bool(gpu.owners) and gpu.utilization_percent is not None and gpu.utilization_percent < _IDLE_PERCENT


_FILTERS: Filters[ListedGpu] = {
    "": ("All", lambda gpu: True),
    "used": ("In use", lambda gpu: bool(gpu.owners)),
    "idle": ("Held but idle", _is_idle),
    "free": ("Free", lambda gpu: not gpu.owners and not is_in_trouble(gpu)),
    "trouble": ("In trouble", is_in_trouble),
}


class _Tiles(ui.element, component="gpu_tiles.js"):
    """Drawn in the browser, so that a link keeps the keyboard's focus while the figures change."""


class GpuTiles:
    def __init__(self, view: View) -> None:
        self._view = view
        self._gpus: Sequence[ListedGpu] = ()
        self._narrowing = Narrowing(view, "Node, type, user or job", _FILTERS, _search_text, self._draw)
        self._tiles = _Tiles()
        self._pager = Pager(view, _PAGE_TILES)
        self._no_match = widgets.empty("No GPU matches", "Clear the search, or show all.", icon="search_off")
        advice = "A node's GPUs appear here once NVIDIA's driver works on it. This says what a machine lacks:"
        self._none = widgets.empty("This cluster has no GPU", advice, icon="memory", command="stoker doctor")
        self._draw()

    def show(self, gpus: Sequence[ListedGpu]) -> None:
        self._gpus = gpus
        self._draw()

    def _draw(self) -> None:
        found = self._narrowing.apply(self._gpus)
        shown = self._pager.show(len(found))
        nodes = groupby(found[shown], lambda gpu: gpu.node)
        props = {
            "nodes": [{"name": name, "gpus": [_tile(self._view, gpu) for gpu in gpus]} for name, gpus in nodes],
            "pages": self._map(found, shown.start) if _PAGE_TILES < len(found) <= _MOST_MAPPED else [],
        }
        for name, value in props.items():
            if self._tiles.props.get(name) != value:
                self._tiles.props[name] = value
        self._narrowing.set_visibility(bool(self._gpus))
        self._none.set_visibility(not self._gpus)
        self._no_match.set_visibility(bool(self._gpus) and not found)

    def _map(self, gpus: Sequence[ListedGpu], offset: int) -> list[dict[str, object]]:
        starts = range(0, len(gpus), _PAGE_TILES)
        return [
            {
                "url": self._view.url(page=number),
                "label": f"Page {number}: {part[0].node} to {part[-1].node}",
                "is_current": start == offset,
                "looks": "".join(_look(gpu)[0] for gpu in part),
            }
            for number, start in enumerate(starts, 1)
            if (part := gpus[start : start + _PAGE_TILES])
        ]


def _search_text(gpu: ListedGpu) -> str:
    owners = " ".join(f"{owner.user} {owner.job}" for owner in gpu.owners)
    return f"{gpu.node}:{gpu.index} {gpu.type} {owners}"


def _look(gpu: ListedGpu) -> str:
    return "trouble" if is_in_trouble(gpu) else "idle" if _is_idle(gpu) else "used" if gpu.owners else "free"


def _tile(view: View, gpu: ListedGpu) -> dict[str, object]:
    used, total, heat = gpu.used_memory_bytes, gpu.memory_bytes, gpu.temperature_celsius
    readings = (
        "idle" * _is_idle(gpu),
        "" if used is None or total is None else f"{math.ceil(used / _GIB)}/{total / _GIB:.0f} GB",
        "" if heat is None else f"{heat} °C",
    )
    is_hung = any(owner.hung for owner in gpu.owners)
    health = "its job has hung" if is_hung and gpu.health == "ok" else gpu.cause or gpu.health
    return {
        "index": gpu.index,
        "type": legible(gpu.type),
        "look": _look(gpu),
        "owners": [{"job": one.job, "user": one.user, "url": view.job_url(one.job, one.user)} for one in gpu.owners],
        "vacancy": {"faulty": "Faulty", "unknown": "Unknown"}.get(gpu.health, "Free"),
        "load": gpu.utilization_percent,
        "note": " · ".join(filter(None, readings)) if health == "ok" else health,
    }
