"""Tokens, with which a user is known on a machine that has no agent."""

import hmac
from collections.abc import Iterable
from dataclasses import dataclass

from stoker.errors import NotFound, NotPermitted, StokerError, Untrusted
from stoker.spelling import quoted
from stoker.text import legible
from stoker.times import format_clock
from stoker_protos.access_pb2 import Revocation, Token, TokenRequest
from stoker_scheduler.core import revocations
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller, Event

MAX_TOKENS_PER_USER = 100
# With those that have ended. Otherwise making and revoking them would be a way to fill the controller.
_MAX_RECORDS_PER_USER = 1000
_MAX_LABEL_CHARACTERS = 100
# For this long, the bearer of one that has ended is told why it no longer works.
_REMEMBERED_SECONDS = 30 * 24 * 3600
_LINK_SECONDS = 600
_SESSION_SECONDS = 12 * 3600


@dataclass(frozen=True)
class TokenAsked(Event[Token]):
    caller: Caller
    # With its user and role filled in.
    request: TokenRequest
    token_id: str
    digest: bytes


@dataclass(frozen=True)
class LinkUsed(Event[Token]):
    token_id: str
    link_digest: bytes
    # Of the session's secret.
    digest: bytes


@dataclass(frozen=True)
class TokensRevoked(Event[None]):
    caller: Caller
    ids: list[str]


def is_valid(token: Token, now: float) -> bool:
    return not token.revoked_at and now < token.expires_at


def check_valid(token: Token, now: float) -> None:
    if not is_valid(token, now):
        fate = "been revoked" if token.revoked_at else "expired"
        raise Untrusted(f"your token has {fate}: get another with `stoker token create` on the cluster")


def held_by(cluster: Cluster, user: str) -> list[Token]:
    return [token for token in cluster.tokens.values() if token.user.name == user]


def made_for_others(cluster: Cluster, admin: str) -> list[Token]:
    """Their maker has seen them, and so can act as their users."""
    return [token for token in cluster.tokens.values() if token.created_by == admin != token.user.name]


def on_token_asked(cluster: Cluster, event: TokenAsked) -> Token:
    caller, request, policy = event.caller, event.request, cluster.config.access
    if caller.token and not caller.is_admin and not request.as_link:
        raise NotPermitted("Access/permission denied: a token cannot make another; run this on the cluster")
    if request.seconds > policy.max_token_seconds:
        raise StokerError(f"a token may last at most {format_clock(policy.max_token_seconds)} on this cluster")
    if len(request.label) > _MAX_LABEL_CHARACTERS:
        raise StokerError(f"the label is too long: the limit is {_MAX_LABEL_CHARACTERS} characters")
    _make_room(cluster, request.user.name)
    token = Token(
        id=event.token_id,
        user=request.user,
        role=request.role,
        label=legible(request.label),
        created_at=cluster.now,
        created_by=caller.user.name,
        node=cluster.tokens[caller.token].node if caller.token else caller.node,
        expires_at=cluster.now + (request.seconds or min(policy.token_seconds, policy.max_token_seconds)),
        digest=event.digest,
    )
    if request.as_link:
        _turn_into_link(cluster, token, request.seconds, caller.token)
    cluster.tokens[token.id] = cluster.outcome.changes.tokens[token.id] = token
    return token


def check_link(cluster: Cluster, used: LinkUsed, now: float) -> Token:
    token = cluster.tokens.get(used.token_id)
    if token is None or not hmac.compare_digest(token.link_digest, used.link_digest) or not is_valid(token, now):
        raise Untrusted("this link has expired or has been used: get another with `stoker web --link`")
    return token


def on_link_used(cluster: Cluster, event: LinkUsed) -> Token:
    token = check_link(cluster, event, cluster.now)
    token.digest, token.link_digest, token.expires_at = event.digest, b"", token.session_ends_at
    cluster.outcome.changes.tokens[token.id] = token
    return token


def on_tokens_revoked(cluster: Cluster, event: TokensRevoked) -> None:
    caller = event.caller
    for token_id in event.ids:
        token = cluster.tokens.get(token_id)
        if token is None or not (caller.is_admin or token.user.name == caller.user.name):
            raise NotFound(f"you have no token {quoted(token_id)}; `stoker token list` shows their ids")
    revoke(cluster, (cluster.tokens[token_id] for token_id in event.ids))


def revoke(cluster: Cluster, tokens: Iterable[Token]) -> int:
    """Returns how many were valid. One that has expired may still have a stream open, so it is revoked too."""
    valid = 0
    for token in tokens:
        valid += is_valid(token, cluster.now)
        if not token.revoked_at:
            token.revoked_at = cluster.now
            cluster.outcome.changes.tokens[token.id] = token
            revocations.announce(cluster, Revocation(token_id=token.id, at=cluster.now))
            revoke(cluster, (child for child in cluster.tokens.values() if child.parent == token.id))
    return valid


def _turn_into_link(cluster: Cluster, token: Token, seconds: int, parent: str) -> None:
    token.session_ends_at = cluster.now + (seconds or min(_SESSION_SECONDS, cluster.config.access.max_token_seconds))
    if parent:
        token.parent, token.session_ends_at = parent, min(token.session_ends_at, cluster.tokens[parent].expires_at)
    token.link_digest, token.digest = token.digest, b""
    token.expires_at = min(cluster.now + _LINK_SECONDS, token.session_ends_at)


def _make_room(cluster: Cluster, user: str) -> None:
    held = held_by(cluster, user)
    if sum(is_valid(token, cluster.now) for token in held) >= MAX_TOKENS_PER_USER:
        raise StokerError(f"{user} has {MAX_TOKENS_PER_USER} tokens, the limit: end one with `stoker token revoke`")
    forgotten = [token for token in held if (token.revoked_at or token.expires_at) < cluster.now - _REMEMBERED_SECONDS]
    if len(held) - len(forgotten) >= _MAX_RECORDS_PER_USER:
        raise StokerError(f"{user} has used up {_MAX_RECORDS_PER_USER} tokens in a month: keep one for longer")
    for token in forgotten:
        del cluster.tokens[token.id]
        cluster.outcome.changes.tokens[token.id] = None
