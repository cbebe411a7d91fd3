"""`stoker tensorboard`."""

import asyncio
import logging
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from stoker.client import Cluster, find_layout
from stoker.errors import StokerError
from stoker_cli.admin.choosing import chosen_run
from stoker_cli.admin.messages import note
from stoker_cli.admin.opening import NoOpen, open_in_browser

_UPDATE_SECONDS = 3


def tensorboard(
    jobs: Annotated[
        list[str] | None, typer.Argument(metavar="[JOB...]", help="Runs or sweeps. Default: your latest.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the first that is free from 6006. 0 takes any.")
    ] = None,
    no_open: NoOpen = False,
) -> None:
    """Serve runs in TensorBoard on this machine, and follow those that are still running."""
    if not find_spec("tensorboard"):
        raise StokerError(f"TensorBoard is not installed; run `{sys.executable} -m pip install tensorboard`")
    with tempfile.TemporaryDirectory(prefix="stoker-tensorboard-") as folder:
        asyncio.run(_until_stopped(jobs or [None], Path(folder), port, no_open))


async def _until_stopped(named: Sequence[str | None], folder: Path, port: int | None, no_open: bool) -> None:
    serving = asyncio.create_task(_serve(named, folder, port, no_open))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    await asyncio.wait([serving])
    if not serving.cancelled():
        serving.result()


async def _serve(named: Sequence[str | None], folder: Path, port: int | None, no_open: bool) -> None:
    from stoker.reports.mirror import Mirror

    async with Cluster.at(find_layout(os.environ)) as cluster:
        mirror = Mirror(cluster, [(await chosen_run(cluster, job)).job.id for job in named], folder)
        is_live, last_trouble = await mirror.update(), ""
        url = _launch(folder, port)
        print(url, flush=True)
        note("TensorBoard runs until you press Ctrl-C")
        if not no_open:
            open_in_browser(url)
        while is_live:
            await asyncio.sleep(_UPDATE_SECONDS)
            try:
                is_live, last_trouble = await mirror.update(), ""
            except StokerError as error:
                if last_trouble != (last_trouble := str(error)):
                    note(f"{error}; trying again")
    await asyncio.Event().wait()


def _launch(folder: Path, port: int | None) -> str:
    # It imports TensorFlow if it can, which has much to say about the processor.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from tensorboard import program

    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    board = program.TensorBoard()
    board.configure(
        logdir=str(folder),
        host="127.0.0.1",
        port=port,
        # Every user of this machine can reach loopback, and TensorBoard asks nobody who they are.
        path_prefix=f"/{secrets.token_urlsafe(16)}",
        # The faster loader would listen on a port of its own, with no such secret.
        load_fast="false",
        reload_interval=_UPDATE_SECONDS,
        reload_multifile=True,
        reload_multifile_inactive_secs=-1,
    )
    try:
        return str(board.launch())
    except (program.TensorBoardServerException, OSError) as error:
        raise StokerError(f"TensorBoard cannot listen: {error}; choose another --port") from None
