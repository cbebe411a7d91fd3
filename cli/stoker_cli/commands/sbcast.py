"""sbcast: copy a file to the nodes of a job."""

import posixpath

from stoker import hostlist
from stoker.errors import StokerError
from stoker.jobs import has_ended
from stoker.options.sbcast import SBCAST
from stoker.patterns import expand
from stoker.text import decode, encode
from stoker_cli.invocation import Invocation
from stoker_cli.steps.broadcast import broadcast
from stoker_cli.steps.lookup import job_part, one_selector, running_step
from stoker_protos.controller_pb2 import AccessRequest


async def run(call: Invocation) -> int:
    settings, operands = SBCAST.parse(call.caller.arguments, call.caller.environ)
    if len(operands) != 2:
        raise StokerError("Need two file names; write it as in: sbcast SOURCE DESTINATION")
    if not settings.job:
        raise StokerError("Need a job id to run this command; run it inside a job, or give --jobid")
    selector = one_selector(settings.job)
    access = await call.cluster.access_job(AccessRequest(job=job_part(selector)))
    if has_ended(access.job) or not access.routes:
        raise StokerError(f"Job {settings.job} is not running, so it has no nodes to copy to")
    routes = list(access.routes)
    if selector.HasField("step_id"):
        nodes = {share.node for share in (await running_step(call.cluster, selector)).layout}
        routes = [route for route in routes if route.node in nodes]

    source, destination = operands
    destination = posixpath.join(call.caller.directory, decode(expand(encode(destination), access.job)))
    if destination.endswith("/"):
        destination += posixpath.basename(source)
    failures = await broadcast(call, source, destination, routes, overwrite=settings.force, keep_time=settings.preserve)
    for node, failure in failures.items():
        await call.error(f"{node}: {failure}")
    if settings.verbose and (reached := [route.node for route in routes if route.node not in failures]):
        await call.note(f"copied {source} to {destination} on {hostlist.fold(reached)}")
    return 1 if failures else 0
