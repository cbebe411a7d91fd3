"""A run's output folder, wherever it is: on its nodes while it runs, and then in the store."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import grpc

from stoker import hostlist
from stoker.artifacts.downloads import fetch, read_tree
from stoker.channels import error_of
from stoker.client import Cluster
from stoker.errors import NotFound, StokerError
from stoker.jobs import has_ended, state_name
from stoker.outputs import node_folder
from stoker.runs import is_run
from stoker.text import encode
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.controller_pb2 import Access, AccessRequest, JobSelector, Route
from stoker_protos.job_pb2 import COMPLETED, Job
from stoker_protos.runs_pb2 import Results as StoredResults
from stoker_protos.runs_pb2 import RunQuery
from stoker_protos.tasks_pb2 import FileChunk, FileRequest, LiveResults, ResultsRequest


class OnNode(NamedTuple):
    node: str
    location: bytes


@dataclass
class Results:
    cluster: Cluster
    access: Access
    # Whose files these are: an earlier one's, until the job's present attempt has any.
    attempt: int
    # By path, in order. Those still on a node have no digest.
    entries: dict[bytes, Tree.Entry] = field(default_factory=dict)
    on_nodes: dict[bytes, OnNode] = field(default_factory=dict)
    # Why some node's files are missing.
    warnings: list[str] = field(default_factory=list)

    @property
    def job(self) -> Job:
        return self.access.job

    @property
    def is_final(self) -> bool:
        """The job is over, and these will not change."""
        return is_over(self.job)

    def why_empty(self) -> NotFound:
        job = self.job
        waiting = f"job {job.id} has no output: it is {state_name(job)} ({job.reason or 'None'})"
        return NotFound(self.warnings[0] if self.warnings else waiting)

    async def read(self, entry: Tree.Entry, offset: int = 0) -> AsyncGenerator[bytes, None]:
        """To the file's present end."""
        if entry.digest:
            async for (part,) in fetch(self.cluster, [(entry, offset)], self.job.id):
                yield part.data
        else:
            async for chunk in self.read_on_node(entry, offset):
                yield chunk.data

    async def read_on_node(self, entry: Tree.Entry, offset: int) -> AsyncIterator[FileChunk]:
        node, location = self.on_nodes[entry.path]
        route = next(route for route in self.access.routes if route.node == node)
        request = FileRequest(permit=route.permit, path=location, offset=offset)
        try:
            async for chunk in self.cluster.tasks(route).ReadFile(request):
                yield chunk
        except grpc.aio.AioRpcError as failure:
            raise error_of(failure) from None

    async def renew_access(self) -> bool:
        """Permits last only minutes. False if the job has moved on, so that its results must be opened again."""
        access = await _access(self.cluster, self.job.id)
        job = access.job
        if is_same := (job.attempt, job.state, is_over(job)) == (self.job.attempt, self.job.state, self.is_final):
            self.access = access
        return is_same


def is_over(job: Job) -> bool:
    return has_ended(job) and not job.completing_nodes and not job.will_requeue


async def open_results(cluster: Cluster, job_id: int) -> Results:
    access = await _access(cluster, job_id)
    job = access.job
    if not is_run(job.request):
        raise StokerError(
            f"job {job.id} is not a run, so its files are not kept: submit with `stoker train` or `sbatch --snapshot`"
        )
    stored = await _stored(cluster, job.id) if job.attempt or access.routes else ()
    # A node that could not store everything may have stored the logs, and still have the rest.
    failure = await _failure_to_store(cluster, job) if is_over(job) else ""
    done = set() if failure else {part.node for part in stored if part.attempt == job.attempt}
    routes = [route for route in access.routes if route.node not in done]
    answers = await asyncio.gather(*(_list(cluster, route) for route in routes))
    listings = {route.node: answer for route, answer in zip(routes, answers, strict=True)}
    live = {node: files for node, files in listings.items() if not isinstance(files, StokerError)}
    if len(live) < len(listings) and not is_over(job):
        # A node may have stored its files and left meanwhile.
        stored = await _stored(cluster, job.id)

    results = Results(cluster, access, job.attempt if live else max((part.attempt for part in stored), default=0))
    trees = {part.node: part.tree for part in stored if part.attempt == results.attempt}
    lack = "were not stored" if is_over(job) else "cannot be listed"
    # An allocation has its nodes in this order.
    for index, node in enumerate(sorted({*(route.node for route in access.routes), *trees}, key=hostlist.sort_key)):
        files = {file.entry.path: (file.entry, OnNode(node, file.location)) for file in live.get(node, ())}
        kept = (await _read_stored(cluster, job.id, trees[node])).entries if node in trees else ()
        _add(results, index, files | {entry.path: (entry, None) for entry in kept})
        trouble = listings.get(node)
        if isinstance(trouble, StokerError) and (is_over(job) or not (node in trees or isinstance(trouble, NotFound))):
            warning = failure or f"its files on {node} {lack}: {trouble}"
            results.warnings = [*dict.fromkeys([*results.warnings, f"job {job.id}: {warning}"])]
    results.entries = dict(sorted(results.entries.items()))
    return results


def _add(results: Results, node_index: int, files: Mapping[bytes, tuple[Tree.Entry, OnNode | None]]) -> None:
    """An earlier node may have taken a name, as where two steps had a task of the same rank on different nodes."""
    for path, (entry, on_node) in files.items():
        while entry.path in results.entries or (entry.path != path and entry.path in files):
            entry.path = encode(node_folder(node_index)) + entry.path
        results.entries[entry.path] = entry
        if on_node:
            results.on_nodes[entry.path] = on_node


async def _access(cluster: Cluster, job_id: int) -> Access:
    return await cluster.access_job(AccessRequest(job=JobSelector(job_id=job_id)))


async def _stored(cluster: Cluster, job_id: int) -> Sequence[StoredResults]:
    return [part for run in (await cluster.list_runs(RunQuery(job_ids=[job_id]))).runs for part in run.results]


async def _failure_to_store(cluster: Cluster, job: Job) -> str:
    if job.state == COMPLETED:
        return ""
    events = (await cluster.get_events(JobSelector(job_id=job.id))).events
    wanted = ("upload_failed", job.id, job.attempt)
    return " ".join(event.text for event in events if (event.kind, event.job_id, event.attempt) == wanted)


async def _read_stored(cluster: Cluster, job_id: int, digest: str) -> Tree:
    try:
        return await read_tree(cluster, digest, job_id)
    except NotFound:
        raise NotFound(f"the results of job {job_id} have expired, or were freed") from None


async def _list(cluster: Cluster, route: Route) -> list[LiveResults.File] | StokerError:
    if not route.reachable:
        return StokerError("it is down or not responding")
    try:
        pages = cluster.tasks(route).ListResults(ResultsRequest(permit=route.permit))
        return [file async for page in pages for file in page.files]
    except grpc.aio.AioRpcError as failure:
        error = error_of(failure)
        return NotFound("it no longer has the job's files") if isinstance(error, NotFound) else error
