"""Who submits a run, and from where."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stoker.client.remote import home_on_cluster
from stoker.layout import Layout


@dataclass(frozen=True)
class Origin:
    # What the snapshot is taken of.
    folder: Path
    # All of the submitter's variables. Which of them travel is decided as for sbatch.
    environ: Mapping[str, str] = field(default_factory=dict)
    # The submitter's home on the cluster, if they have logged in from a machine that shares no files with it.
    remote_home: str = ""
    # What was typed, for the record.
    words: tuple[str, ...] = ()

    @classmethod
    def here(cls, layout: Layout, folder: Path | None = None, words: tuple[str, ...] = ()) -> "Origin":
        """This process, as a client of the cluster at `layout`."""
        return cls((folder or Path()).absolute(), dict(os.environ), home_on_cluster(layout), words)
