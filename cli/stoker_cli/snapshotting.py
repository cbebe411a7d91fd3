"""sbatch --snapshot, in a process of the caller's own. For a launcher that is its child: `python -m` runs this."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from stoker.artifacts.snapshots import take_snapshot
from stoker.client import Cluster, patience_of
from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.text import legible
from stoker_cli.commands.sbatch import PATIENCE_SECONDS
from stoker_cli.transfers import progress_bar


async def take(cluster: Cluster, folder: str) -> tuple[str, list[str]]:
    """Its digest, and what there is to say of it."""
    with progress_bar("snapshot") as progress:
        sent = await take_snapshot(cluster.patient(patience_of(os.environ, PATIENCE_SECONDS)), Path(folder), progress)
    return sent.digest, [*(f"warning: {warning}" for warning in sent.warnings), f"snapshot: {sent.summary()}"]


async def _answer(root: str, folder: str) -> list[str]:
    """The digest and the remarks, or else an empty line and the refusal."""
    try:
        async with Cluster.at(Layout(Path(root))) as cluster:
            digest, remarks = await take(cluster, folder)
    except StokerError as error:
        return ["", str(error)]
    return [digest, *remarks]


def main(root: str, folder: str, answer: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Path(answer).write_text("\n".join(map(legible, asyncio.run(_answer(root, folder)))), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
