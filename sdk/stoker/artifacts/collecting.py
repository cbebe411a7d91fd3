"""Bringing a run's results into runs/JOB."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from stoker.artifacts import trees
from stoker.artifacts.destinations import Destination, version_of
from stoker.artifacts.downloads import Part, fetch
from stoker.artifacts.ledgers import ledger_of
from stoker.artifacts.placing import opened_folder, opened_top
from stoker.artifacts.progress import Progress, unwatched
from stoker.artifacts.results import Results, open_results
from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.text import counted, legible
from stoker.units import format_bytes
from stoker_protos.artifacts_pb2 import Tree

Result = TypeVar("Result")

RUNS = Path("runs")

_TURN_SECONDS = 0.1
_PERMIT_SECONDS = 60


@dataclass(frozen=True)
class Collected:
    folder: Path
    files: int
    fetched_files: int
    fetched_size: int
    # What was not written, and why.
    warnings: tuple[str, ...]
    # The job is over, so there will be no more.
    is_final: bool

    def summary(self) -> str:
        fetched = f"fetched {counted(self.fetched_files, 'file')} ({format_bytes(self.fetched_size)})"
        return f"{counted(self.files, 'file')} in {self.folder}; {fetched if self.fetched_files else 'none was new'}"


def make_runs_folder(runs: Path = RUNS) -> Path:
    """One that is made here is hidden from git."""
    with suppress(FileExistsError):
        runs.mkdir(parents=True)
        (runs / ".gitignore").write_text("*\n")
    return runs


async def collect(
    cluster: Cluster,
    job_id: int,
    runs: Path = RUNS,
    progress: Progress = unwatched,
    only: Callable[[bytes], bool] | None = None,
) -> Collected:
    """Run again, it fetches what is new, and goes on with a file from where it was cut off."""
    results = await open_results(cluster, job_id)
    if not results.entries:
        raise results.why_empty()
    first = await _collect(results, runs, progress, only)
    if not first.warnings or not results.on_nodes or await results.renew_access():
        return first
    # The job has ended meanwhile, and what its nodes no longer have is in the store.
    rest = await _collect(await open_results(cluster, job_id), runs, progress, only)
    return replace(
        rest,
        fetched_files=first.fetched_files + rest.fetched_files,
        fetched_size=first.fetched_size + rest.fetched_size,
    )


async def _collect(results: Results, runs: Path, progress: Progress, only: Callable[[bytes], bool] | None) -> Collected:
    entries = [entry for path, entry in results.entries.items() if only is None or only(path)]
    try:
        with (
            opened_top(make_runs_folder(runs)) as top,
            ledger_of(top, results.job) as ledger,
            opened_folder(top, os.fsencode(ledger.name)) as folder,
        ):
            while not ledger.try_to_open():
                await asyncio.sleep(_TURN_SECONDS)
            destination = Destination(folder, ledger)
            ledger.drop_parts(but=set(map(version_of, results.entries.values())))
            wanted = await _in_thread(lambda: destination.wanted(entries))
            done, total = 0, sum(max(0, entry.size - offset) for entry, offset in wanted)
            async for parts in _parts(results, wanted, destination):
                await _in_thread(partial(destination.take, parts))
                done += sum(len(part.data) for part in parts)
                progress(done, max(done, total))
    except OSError as error:
        raise StokerError(f"cannot collect into {legible(str(runs))}: {error.strerror}") from None
    files, warnings = len(trees.files_in(entries)), (*results.warnings, *destination.warnings)
    return Collected(runs / ledger.name, files, destination.written_files, done, warnings, results.is_final)


async def _in_thread(work: Callable[[], Result]) -> Result:
    """Even if it is cancelled, it waits for the thread, whose descriptors the caller would otherwise close."""
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(working)
    finally:
        await asyncio.wait([working])


async def _parts(
    results: Results, wanted: Sequence[tuple[Tree.Entry, int]], destination: Destination
) -> AsyncIterator[list[Part]]:
    async for parts in fetch(results.cluster, [file for file in wanted if file[0].digest], results.job.id):
        yield parts
    renewed_at = time.monotonic()
    for entry, offset in (file for file in wanted if not file[0].digest):
        if time.monotonic() - renewed_at > _PERMIT_SECONDS:
            await results.renew_access()
            renewed_at = time.monotonic()
        try:
            async for data in results.read(entry, offset):
                yield [Part(entry, offset, data, is_last=False)]
                offset += len(data)
        except StokerError as error:
            destination.leave_out(entry, str(error))
        else:
            yield [Part(entry, offset, b"", is_last=True)]
