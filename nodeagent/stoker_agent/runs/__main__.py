"""`python -m stoker_agent.runs ROLE PLAN`: a worker. Its last line is its answer in JSON, or why it has failed."""

import json
import os
import sys
from pathlib import Path

from stoker.errors import StokerError
from stoker.text import legible
from stoker_agent.runs.journal import note
from stoker_agent.runs.plan import Plan


def _work(role: str, plan: Plan) -> object:
    # Late, since a build forks and so must do without gRPC, and a listing is wanted at once.
    if role == "list":
        from stoker_agent.runs.results import print_listing

        print_listing(plan)
        return None
    if role == "build":
        from stoker_agent.runs.building import build

        return build(plan)
    import asyncio

    from stoker.client import Cluster
    from stoker.layout import Layout
    from stoker_agent.runs import fetching, reporting

    async def with_cluster() -> object:
        work = {"fetch": fetching.fetch, "watch": reporting.watch, "store": reporting.store}[role]
        async with Cluster.at(Layout(Path(plan.cluster_directory))) as cluster:
            return await work(cluster.patient(), plan)

    return asyncio.run(with_cluster())


def main(role: str, path: str) -> None:
    plan = Plan.load(path)
    try:
        line, status = json.dumps(_work(role, plan)), 0
    except (StokerError, OSError) as error:
        line, status = legible(str(error)), 1
        note(plan, f"error: {line}")
    print(line, flush=True)
    # Nothing may follow that line, and the job waits.
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
