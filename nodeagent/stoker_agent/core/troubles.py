"""What is wrong with the node for now. The controller drains it meanwhile, and resumes it afterwards."""

from stoker.text import legible
from stoker_agent.core.events import Effect, Send
from stoker_agent.core.state import Node, Phase
from stoker_protos.node_pb2 import Report, Troubles


def tell(node: Node) -> list[Effect]:
    """If they have changed."""
    troubles = _troubles(node)
    if troubles == node.troubles:
        return []
    node.troubles = troubles
    return [Send(Report(troubles=troubles))]


def _troubles(node: Node) -> Troubles:
    troubles = Troubles(reasons=[f"The disk of {legible(folder)} is full" for folder in node.full_disks])
    for key in sorted({step.key.job for step in node.all_steps() if step.lingers}):
        troubles.reasons.append(f"Kill task failed: a process of job {key.job_id} will not die")
        job = node.jobs.get(key)
        if job and job.phase is Phase.STOPPING and all(step.ended for step in node.steps_of(key)):
            troubles.stuck.append(key.message())
    return troubles
