"""The node's running jobs in full, for a controller that was restored from a backup."""

from contextlib import suppress

from stoker.jobs import BATCH_STEP
from stoker_agent.core.state import Node
from stoker_agent.records import Records
from stoker_protos.job_pb2 import Job
from stoker_protos.node_pb2 import Recount


def recount(node: Node, records: Records) -> Recount:
    found = Recount()
    for key, local in node.jobs.items():
        job = local.record.ordered or local.record.job
        steps = [step for step in node.steps_of(key) if not step.acknowledged]
        holding = Recount.Holding(job=job, inheritance=local.record.inheritance)
        holding.step_ids.extend(step.key.step_id for step in steps if not step.key.is_shell)
        runs_script = job.kind == Job.BATCH and job.allocation[0].node == node.name
        if local.record.end or (runs_script and BATCH_STEP not in holding.step_ids):
            continue
        if runs_script:
            with suppress(OSError):
                holding.script = records.script(key).read_bytes()
        found.holdings.append(holding)
    return found
