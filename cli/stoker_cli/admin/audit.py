"""stoker audit: what admins and operators have done."""

import os
import time
from typing import Annotated

import typer

from stoker.text import legible
from stoker.times import format_moment, parse_moment, zone_of
from stoker.units import MAX_COUNT
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import note, say
from stoker_cli.admin.roles import role_word
from stoker_protos.access_pb2 import AuditEntry, AuditQuery

_DEFAULT_ENTRIES = 1000


def audit(
    users: Annotated[list[str] | None, typer.Option("--user", "-u", metavar="NAME", help="Only theirs.")] = None,
    since: Annotated[str, typer.Option(metavar="TIME", help="Such as 2027-01-31, today or now-2hours.")] = "",
    last: Annotated[
        int, typer.Option("--last", "-n", min=0, max=MAX_COUNT, help="Only this many, the newest; 0 for all.")
    ] = _DEFAULT_ENTRIES,
    as_json: AsJson = False,
    directory: ClusterOption = None,
) -> None:
    """Show what admins and operators have done, oldest first."""
    zone = zone_of(os.environ)
    query = AuditQuery(users=map(legible, users or ()), latest=last)
    query.since = parse_moment(since, time.time(), zone, past=True) if since else 0
    entries = administer(directory, lambda cluster: cluster.read_audit(query))
    if as_json:
        print_json(list(map(_document, entries)))
    elif entries:
        rows = [(format_moment(e.at, zone), e.user, _role(e), e.origin, e.action, _what(e)) for e in entries]
        print_table(("TIME", "USER", "ROLE", "FROM", "ACTION", "DETAILS"), rows)
    else:
        say("The audit log has no such entries.")
    if len(entries) == last == _DEFAULT_ENTRIES:
        note("there may be earlier entries; --last 0 shows all")


def _role(entry: AuditEntry) -> str:
    """A node that joins is no user."""
    return role_word(entry.role) if entry.user else ""


def _what(entry: AuditEntry) -> str:
    return f"{entry.details} REFUSED: {entry.refusal}".strip() if entry.refusal else entry.details


def _document(entry: AuditEntry) -> dict[str, object]:
    return {
        "at": entry.at,
        "user": entry.user,
        "role": _role(entry) or None,
        "origin": entry.origin,
        "action": entry.action,
        "details": entry.details,
        "refusal": entry.refusal or None,
    }
