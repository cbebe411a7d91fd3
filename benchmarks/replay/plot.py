"""The GPUs that each account holds over time, for each policy."""

from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.replay.driver import Replay
from benchmarks.replay.report import DAY

_POINTS = 240


def draw(replays: Mapping[str, Replay], gpus: int, shares: Mapping[str, int], path: Path) -> None:
    figure, panels = plt.subplots(1, len(replays), figsize=(11, 3.6), sharey=True, layout="constrained", squeeze=False)
    for panel, (title, replay) in zip(panels[0], replays.items(), strict=True):
        edges = np.linspace(0, max(run.work.submitted_at for run in replay.runs) or DAY, _POINTS + 1)
        held = {name: np.zeros(_POINTS) for name in shares}
        for run in replay.runs:
            held[run.work.account] += run.work.gpus * np.diff(np.clip(edges, run.start, run.end)) / edges[1]
        panel.stackplot(edges[1:] / DAY, held.values(), labels=list(held), colors=plt.colormaps["Set2"].colors)
        for level in accumulate(shares.values()):
            panel.axhline(gpus * level / sum(shares.values()), color="0.2", linewidth=0.7, linestyle=":")
        panel.set(title=title, xlabel="Day", xlim=(0, edges[-1] / DAY), ylim=(0, gpus))
    panels[0][0].set_ylabel("GPUs held (dotted: the shares)")
    panels[0][-1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)
    figure.savefig(path, dpi=100)
