"""Reading a run's files as they grow: from its node, and the rest from the store once the node has let them go."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass

from stoker import outputs
from stoker.artifacts.results import Results, open_results
from stoker.artifacts.trees import FILE
from stoker.client import Cluster
from stoker.errors import NotFound, StokerError
from stoker.spelling import quoted
from stoker.text import encode, legible

LOGS = (encode(outputs.STDOUT), encode(outputs.STDERR))

_POLL_SECONDS = 0.25
# A node walks the job's folders to list them. While there is something to read, the rest is looked for less often.
_LISTING_SECONDS = 2
# After a listing, a rest of so many times its length.
_REST_FACTOR = 4


async def stream_file(
    cluster: Cluster, job_id: int, name: bytes, *, follow: bool = False
) -> AsyncGenerator[bytes, None]:
    """With `follow`, it waits for the file and goes on until the job is over."""
    async for _, data in stream_files(cluster, job_id, [name], follow=follow):
        yield data


async def stream_files(
    cluster: Cluster, job_id: int, names: Sequence[bytes], *, follow: bool = False
) -> AsyncGenerator[tuple[bytes, bytes], None]:
    """Each name with more of its content. `NotFound` in the end, if none of them was ever there."""
    results, listed_at, pause = await open_results(cluster, job_id), time.monotonic(), _POLL_SECONDS
    if follow:
        cluster = results.cluster = cluster.patient()
    tails, has_failed_before = [_Tail(name) for name in names], False
    while True:
        has_failed = False
        try:
            for tail in tails:
                async for data in tail.news(results):
                    yield tail.name, data
        except StokerError:
            # The node may be restarting, or have just handed its files to the store.
            if not results.on_nodes or (has_failed_before and (results.is_final or not follow)):
                raise
            has_failed = True
        if not has_failed and (results.is_final or not follow):
            break
        await asyncio.sleep(pause)
        found, has_failed_before = sum(name in results.on_nodes for name in names), has_failed
        knows_enough = found == len(names) or (found and time.monotonic() - listed_at < _LISTING_SECONDS)
        if has_failed or not knows_enough or not await results.renew_access():
            began = time.monotonic()
            results, listed_at = await open_results(cluster, job_id), time.monotonic()
            pause = min(max(_POLL_SECONDS, _REST_FACTOR * (listed_at - began)), _LISTING_SECONDS)
    if not any(tail.was_found for tail in tails):
        raise _missing(results, names[0])


@dataclass
class _Tail:
    name: bytes
    offset: int = 0
    was_found: bool = False

    async def news(self, results: Results) -> AsyncIterator[bytes]:
        """A file that has become shorter is read again from its start."""
        entry = results.entries.get(self.name)
        if entry is None or entry.kind != FILE:
            return
        self.was_found = True
        if not entry.digest:
            async for chunk in results.read_on_node(entry, self.offset):
                self.offset = self.offset + len(chunk.data) if chunk.data or chunk.size >= self.offset else 0
                if chunk.data:
                    yield chunk.data
            return
        if entry.size < self.offset and results.attempt == results.job.attempt:
            self.offset = 0
        if entry.size > self.offset:
            async for data in results.read(entry, self.offset):
                self.offset += len(data)
                yield data


def _missing(results: Results, name: bytes) -> NotFound:
    if results.warnings or not results.entries:
        return results.why_empty()
    job = results.job
    return NotFound(f"job {job.id} has no file {quoted(legible(name))}; `stoker files {job.id}` lists those it has")
