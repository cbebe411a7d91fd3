"""Keeping the node's certificate fresh, and noticing when it has been given another identity."""

import asyncio
import logging
from pathlib import Path

from stoker.errors import StokerError
from stoker.trust.node import NodeIdentity
from stoker_agent.agent import Agent

_CHECK_SECONDS = 0.5
_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


async def keep_enrolled(agent: Agent, identity: NodeIdentity, until: asyncio.Event) -> bool:
    """Returns True early if the node has joined anew or its controller has moved. The agent must then start again."""
    tasks = [
        asyncio.create_task(work)
        for work in (until.wait(), _await_change(agent, identity), _keep_fresh(agent, identity))
    ]
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
    return not until.is_set()


async def _await_change(agent: Agent, identity: NodeIdentity) -> None:
    while not identity.is_superseded(_folder(agent)):
        await asyncio.sleep(_CHECK_SECONDS)
    log.info("the node has a new identity, or its controller a new address: starting again")


async def _keep_fresh(agent: Agent, identity: NodeIdentity) -> None:
    name, last_trouble = agent.site.name, ""
    while True:
        trouble = ""
        if identity.has_expired():
            trouble = f"the certificate of {name} has expired: run `stoker invite {name}`, and here the line it prints"
        elif _is_due(agent, identity):
            trouble = await _renew(identity, _folder(agent))
        if trouble and trouble != last_trouble:
            log.error("%s", trouble)
        last_trouble = trouble
        await asyncio.sleep(_RETRY_SECONDS if trouble else _CHECK_SECONDS)


def _folder(agent: Agent) -> Path:
    return agent.site.layout.node_identity(agent.site.name)


def _is_due(agent: Agent, identity: NodeIdentity) -> bool:
    return agent.connected_at is not None and identity.is_due(agent.node.settings.certificate_seconds)


async def _renew(identity: NodeIdentity, folder: Path) -> str:
    """Returns why it failed."""
    try:
        await identity.renew(folder)
    except (StokerError, OSError) as error:
        return f"cannot renew the node's certificate: {error}"
    log.info("renewed the node's certificate", extra={"expires_at": identity.expires_at})
    return ""
