"""Telling the controller which images a job's steps wait for. Progress goes out with the ticks, which ration it."""

from stoker_agent.core.events import Effect, Send
from stoker_agent.core.state import JobKey, Node
from stoker_protos.node_pb2 import Report


def tell(node: Node, key: JobKey) -> list[Effect]:
    if not (job := node.jobs.get(key)):
        return []
    pulls = list({step.pull.image: step.pull for step in node.steps_of(key) if step.order and step.pull}.values())
    if pulls == job.pulls_told:
        return []
    job.pulls_told = pulls
    return [Send(Report(pulling=Report.Pulling(attempt=key.message(), pulls=pulls)))]


def tell_all(node: Node) -> list[Effect]:
    return [effect for key in node.jobs for effect in tell(node, key)]


def on_connected(node: Node) -> list[Effect]:
    """The controller has forgotten them."""
    for job in node.jobs.values():
        job.pulls_told = []
    return tell_all(node)
