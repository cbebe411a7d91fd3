"""stoker token: what a machine with no agent logs in with."""

import os
import pwd
from contextlib import suppress
from typing import Annotated

import typer

from stoker.errors import StokerError
from stoker.local_users import user_of
from stoker.text import counted, encode, legible
from stoker.times import format_moment, parse_period, zone_of
from stoker.trust import login
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption, has_account
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import note, say
from stoker_cli.admin.roles import RoleName, role_word
from stoker_protos.access_pb2 import Login, Token, TokenQuery, TokenRequest, TokenRevocation
from stoker_protos.job_pb2 import User

token = typer.Typer(help="Make, list and revoke tokens for `stoker login`.", no_args_is_help=True)


@token.command()
def create(
    label: Annotated[str, typer.Argument(help="What it is for, such as the laptop's name.")] = "",
    expires: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long it lasts, such as 12h or 90d. Default: the cluster's.")
    ] = None,
    user: Annotated[str, typer.Option(metavar="NAME", help="For admins: whose it is. Default: yours.")] = "",
    role: Annotated[
        RoleName | None, typer.Option(case_sensitive=False, help="A lower role than its user's, to do less harm.")
    ] = None,
    as_json: AsJson = False,
    directory: ClusterOption = None,
) -> None:
    """Print a new token. It is shown this once: the controller keeps only its hash."""
    request = TokenRequest(label=legible(label), user=_user(legible(user)), role=role.number if role else None)
    if expires is not None:
        if expires.isdigit() or not (seconds := parse_period(expires)):
            raise StokerError("--expires takes a time with its unit, such as 12h or 90d")
        request.seconds = seconds
    issued = administer(directory, lambda cluster: cluster.create_token(request))
    made = issued.token
    _add_home(issued.login, made.user.name)
    if as_json:
        print_json(_document(made) | {"token": login.as_text(issued.login)})
        return
    print(login.as_text(issued.login))
    note(f"token {made.id} is {made.user.name}'s, with the role {role_word(made.role)}, until {_when(made.expires_at)}")
    if user and not has_account(made.user.name):
        note(f"{made.user.name} has no account on this machine; jobs need one on the nodes")
    note("run `stoker login` on the other machine, and paste it there")
    if issued.login.controller_address.startswith(("127.", "localhost:", "[::1]")):
        note(f"only this machine can reach {issued.login.controller_address}; for others, set `listen` in [controller]")


@token.command("list")
def list_tokens(
    everyone: Annotated[bool, typer.Option("--all", "-a", help="For admins: every user's.")] = False,
    as_json: AsJson = False,
    directory: ClusterOption = None,
) -> None:
    """List the tokens that are valid."""
    found = administer(directory, lambda cluster: cluster.list_tokens(TokenQuery(all_users=everyone))).tokens
    if as_json:
        print_json(list(map(_document, found)))
    elif found:
        rows = [
            (t.id, t.user.name, role_word(t.role), _when(t.created_at), _when(t.expires_at), t.label) for t in found
        ]
        print_table(("ID", "USER", "ROLE", "CREATED", "EXPIRES", "LABEL"), rows)
    else:
        say("There are no tokens." if everyone else "You have no tokens.")


@token.command()
def revoke(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="From `stoker token list`.")],
    directory: ClusterOption = None,
) -> None:
    """End tokens, and the shells and streams that were opened with them. Their batch jobs go on."""
    administer(directory, lambda cluster: cluster.revoke_tokens(TokenRevocation(ids=map(legible, ids))))
    say(f"Revoked {counted(len(set(ids)), 'token')}.")


def _user(name: str) -> User:
    try:
        return user_of(pwd.getpwnam(name))
    except KeyError:
        return User(name=name)


def _add_home(issued: Login, name: str) -> None:
    with suppress(KeyError, OSError):
        issued.home = encode(pwd.getpwnam(name).pw_dir)
        issued.home_inode = os.stat(issued.home).st_ino


def _document(token: Token) -> dict[str, object]:
    return {
        "id": token.id,
        "user": token.user.name,
        "role": role_word(token.role),
        "label": token.label,
        "created_at": token.created_at,
        "created_by": token.created_by,
        "expires_at": token.expires_at,
    }


def _when(at: float) -> str:
    return format_moment(at, zone_of(os.environ))
