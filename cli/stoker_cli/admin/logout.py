"""stoker logout."""

import asyncio
from contextlib import suppress

from stoker.client import Cluster
from stoker.errors import NotPermitted, StokerError, Unavailable, Untrusted
from stoker.layout import Layout
from stoker.trust import login
from stoker_cli.admin.login import LoginDirectory, login_layout
from stoker_cli.admin.messages import say
from stoker_protos.access_pb2 import TokenRevocation


def logout(directory: LoginDirectory = None) -> None:
    """Revoke this machine's token, and forget it."""
    layout = login_layout(directory)
    if (saved := login.load(layout.login)) is None:
        say("You are not logged in.")
        return
    try:
        # One that is refused is as good as revoked.
        with suppress(Untrusted, NotPermitted):
            asyncio.run(_revoke(layout, saved.token_id))
    except Unavailable as cause:
        advice = f"run `stoker token revoke {saved.token_id}` on the cluster"
        raise StokerError(f"the token is forgotten here, but is still valid: {advice}. {cause}") from None
    finally:
        layout.login.write_bytes(b"")
    say(f"Logged out. Token {saved.token_id} no longer works.")


async def _revoke(layout: Layout, token_id: str) -> None:
    async with Cluster.at(layout) as cluster:
        await cluster.revoke_tokens(TokenRevocation(ids=[token_id]))
