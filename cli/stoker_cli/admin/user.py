"""stoker user: who may use the cluster, and in what role."""

import os
from typing import Annotated

import typer

from stoker.errors import NotFound
from stoker.spelling import nearest, quoted
from stoker.text import counted, legible
from stoker.times import format_moment, zone_of
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption, has_account
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import note, say
from stoker_cli.admin.roles import RoleName, role_word
from stoker_protos.access_pb2 import Member, MemberAddition, MemberRemoval

Names = Annotated[list[str], typer.Argument(metavar="NAME...", help="Login names.")]

user = typer.Typer(help="Add, remove and list the cluster's users.", no_args_is_help=True)


@user.command()
def add(
    names: Names,
    role: Annotated[
        RoleName | None, typer.Option(case_sensitive=False, help="Default: user, or the role that they have.")
    ] = None,
    directory: ClusterOption = None,
) -> None:
    """Let users use the cluster, or change their role. It makes no Unix account."""
    addition = MemberAddition(names=map(legible, names), role=role.number if role else None)
    administer(directory, lambda cluster: cluster.add_users(addition))
    for member in administer(directory, lambda cluster: cluster.list_users()).members:
        if member.name in addition.names:
            say(f"{member.name} has the role {role_word(member.role)}.")
            if not has_account(member.name):
                note(f"{member.name} has no account on this machine; jobs need one on the nodes")


@user.command()
def remove(
    names: Names,
    force: Annotated[bool, typer.Option("--force", help="Even a name that is neither listed nor known here.")] = False,
    directory: ClusterOption = None,
) -> None:
    """Shut users out, revoke their tokens, cancel their jobs and release those that are retained."""
    removal = MemberRemoval(names=map(legible, names))
    # A slip of the keys must not look like a removal.
    listed = [member.name for member in administer(directory, lambda cluster: cluster.list_users()).members]
    for name in () if force else removal.names:
        if name not in listed and not has_account(name):
            advice = f"did you mean {close}?" if (close := nearest(name, listed)) else "--force shuts the name out"
            raise NotFound(f"Invalid user: {quoted(name)} is not listed, and has no account on this machine; {advice}")
    removed = administer(directory, lambda cluster: cluster.remove_users(removal))
    say(
        f"Removed {', '.join(removal.names)}: {counted(removed.jobs_cancelled, 'job')} cancelled, "
        f"{removed.jobs_released} released, {counted(removed.tokens_revoked, 'token')} revoked."
    )


@user.command("list")
def list_users(as_json: AsJson = False, directory: ClusterOption = None) -> None:
    """List the users and their roles."""
    found = administer(directory, lambda cluster: cluster.list_users())
    if as_json:
        print_json({"open": found.open, "users": list(map(_document, found.members))})
        return
    print_table(("USER", "ROLE", "NOTE"), map(_row, found.members))
    say("Any other user of a node may use the cluster too." if found.open else "No other user may use the cluster.")


def _document(member: Member) -> dict[str, object]:
    return {
        "name": member.name,
        "role": None if member.removed else role_word(member.role),
        "removed": member.removed,
        "built_in": member.built_in,
        "changed_at": member.changed_at or None,
        "changed_by": member.changed_by or None,
    }


def _row(member: Member) -> tuple[str, str, str]:
    since = f"since {format_moment(member.changed_at, zone_of(os.environ))}, by {member.changed_by}"
    return member.name, "removed" if member.removed else role_word(member.role), "always" if member.built_in else since
