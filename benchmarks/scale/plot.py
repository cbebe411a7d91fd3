"""Each cost against size, beside a line that grows as the work does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

# A measure, the figure that is its size, and the costs to draw.
_PANELS = (
    ("lifecycles", "jobs", ("all_cpu_s",)),
    ("busy", "nodes", ("submit_p99_ms", "refill_p99_ms", "peak_mb")),
    ("busy", "nodes", ("accepting_s", "nodes_back_s")),
    ("array", "tasks", ("accept_ms", "list_ms", "cancel_ms")),
    ("wide", "nodes", ("launch_s", "launch_cpu_s")),
    ("accounting", "jobs", ("one_job_p99_ms", "last_day_p99_ms")),
    ("polling", "users", ("start_p50_ms", "start_alone_p50_ms")),
)


def draw(results: Sequence[Mapping[str, Any]], path: Path) -> None:
    figure, grid = plt.subplots(2, 4, figsize=(12, 5.6), layout="constrained")
    panels = iter(grid.flat)
    for measure, size, costs in _PANELS:
        runs = [run for run in results if run["measure"] == measure and all(run.get(cost) for cost in costs)]
        if not runs:
            continue
        panel, sizes = next(panels), sorted(run[size] for run in runs)
        runs.sort(key=lambda run: run[size])
        for cost in costs:
            (line,) = panel.loglog(sizes, [run[cost] for run in runs], marker="o", label=cost)
            panel.loglog(sizes, [runs[0][cost] * each / sizes[0] for each in sizes], ":", color=line.get_color())
        panel.set(title=measure, xlabel=size)
        panel.set_xticks(sizes, [f"{each:,}" for each in sizes])
        panel.set_xticks([], minor=True)
        panel.legend(frameon=False, fontsize="small")
    for unused in panels:
        unused.set_axis_off()
    figure.suptitle("The real controller with simulated agents. Dotted: growth in proportion to size")
    figure.savefig(path, dpi=100)
