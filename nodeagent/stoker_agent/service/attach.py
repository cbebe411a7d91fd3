"""Relaying between srun and a step in the keeper. Nothing is remembered here, so nothing dies with the agent."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from stoker.errors import NotFound, Unavailable
from stoker.jobs import step_name
from stoker.text import decode, encode, legible
from stoker_agent.agent import Agent
from stoker_agent.core.events import ReadersChanged
from stoker_agent.core.state import LocalStep, StepKey
from stoker_agent.core.steps import signal_for
from stoker_agent.keeper import protocol
from stoker_agent.keeper.protocol import EventKind
from stoker_agent.keepers import Link
from stoker_protos.job_pb2 import Exit
from stoker_protos.tasks_pb2 import Fence, KeyValue, StepInput, StepOutput

# How long the order for a step may trail the srun that was told of it.
_ARRIVAL_SECONDS = 20
_MAX_NOTICE_CHARACTERS = 200


async def relay(
    agent: Agent,
    key: StepKey,
    opening: StepInput.Open,
    inputs: AsyncIterator[StepInput],
    write: Callable[[StepOutput], Awaitable[None]],
) -> None:
    step = await _find(agent, key, may_be_on_its_way=not (opening.offset or opening.observe or key.is_shell))
    readers = 0 if opening.observe else 1
    first = protocol.Attach(str(key), opening.offset, opening.observe)
    async with agent.site.keepers.converse(step.keeper, first) as link:
        agent.handle(ReadersChanged(key, readers))
        inward = asyncio.create_task(_pass_inputs(key, inputs, link))
        try:
            finished = await _pass_outputs(step, link, write)
            if not finished and not inward.done():
                raise Unavailable(f"the connection to the keeper on {agent.node.name} broke")
        finally:
            inward.cancel()
            agent.handle(ReadersChanged(key, -readers))


async def _find(agent: Agent, key: StepKey, may_be_on_its_way: bool) -> LocalStep:
    node = agent.node
    if may_be_on_its_way:
        await _await_order(agent, key)
    # It may wait for a prolog, however long that takes. One whose keeper was lost stays until the controller knows:
    # an srun that failed sooner would make the node's failure look like its script's.
    await agent.until(lambda: not (step := node.step(key)) or step.kept)
    if not (step := node.step(key)):
        raise NotFound(f"step {key.job.job_id}.{step_name(key.step_id)} is not on {node.name}")
    return step


async def _await_order(agent: Agent, key: StepKey) -> None:
    node, began = agent.node, time.monotonic()

    def is_settled() -> bool:
        job = node.jobs.get(key.job)
        return bool(node.step(key) or (job and job.record.end))

    try:
        async with asyncio.timeout(_ARRIVAL_SECONDS):
            await agent.until(is_settled)
    except TimeoutError:
        if agent.connected_at is None or agent.connected_at > began:
            raise Unavailable(f"node {node.name} is waiting for the controller") from None


async def _pass_inputs(key: StepKey, inputs: AsyncIterator[StepInput], link: Link) -> None:
    async for item in inputs:
        if message := _for_keeper(key, item):
            link.send(message, item.stdin.data)
            await link.flush()
    # The keeper closes in turn, once it has taken all this in.
    link.finish_sending()


def _for_keeper(key: StepKey, item: StepInput) -> protocol.Message | None:
    match item.WhichOneof("input"):
        case "written":
            return protocol.Written(item.written)
        case "stdin":
            return protocol.Stdin(item.stdin.offset, item.stdin.end)
        case "signal":
            return signal_for(key, item.signal)
        case "stop":
            return protocol.Stop(str(key), item.stop.at_once, legible(item.stop.notice)[:_MAX_NOTICE_CHARACTERS])
        case "resize":
            return protocol.Resize(item.resize.rows, item.resize.columns)
        case "fence":
            return protocol.Fence(
                item.fence.round, [(decode(pair.key), decode(pair.value)) for pair in item.fence.pairs]
            )
    return None


async def _pass_outputs(step: LocalStep, link: Link, write: Callable[[StepOutput], Awaitable[None]]) -> bool:
    """Returns whether the step's last output went out before the keeper closed."""
    finished = False
    while True:
        output, payload = await link.receive()
        if not isinstance(output, protocol.Output):
            return finished
        finished = output.finished
        step.relayed_output |= bool(output.events)
        await write(_for_srun(output, payload))


def _for_srun(output: protocol.Output, payload: bytes) -> StepOutput:
    message = StepOutput(
        offset=output.offset,
        stdin_offset=output.stdin_offset,
        finished=output.finished,
        fence_answered=output.fence_answered,
    )
    if output.fence:
        pairs = [KeyValue(key=encode(key), value=encode(value)) for key, value in output.fence.pairs]
        message.fence.CopyFrom(Fence(round=output.fence.round, pairs=pairs))
    start = 0
    for rank, kind, number in output.events:
        event = message.events.add(rank=rank)
        match kind:
            case EventKind.STDOUT:
                event.stdout = payload[start : (start := start + number)]
            case EventKind.STDERR:
                event.stderr = payload[start : (start := start + number)]
            case EventKind.EXITED:
                event.exit.CopyFrom(Exit(code=number))
            case EventKind.KILLED:
                event.exit.CopyFrom(Exit(signal=number))
            case EventKind.ABORTED:
                event.abort = number
    return message
