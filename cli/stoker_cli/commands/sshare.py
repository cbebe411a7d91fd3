"""sshare: each association's share, and what it has used."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from stoker.accounts import Tree
from stoker.options.sharing import SSHARE
from stoker.quotas import TRES
from stoker_cli import listing
from stoker_cli.commands.sacctmgr.properties import show_limit, show_shares
from stoker_cli.format.specs import Ledger
from stoker_cli.format.table import Column, Field
from stoker_cli.invocation import Invocation
from stoker_protos.sharing_pb2 import Accounts, Association, Standing

_USUAL = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG = "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins"


class _Row(NamedTuple):
    record: Association
    standing: Standing
    indent: int
    cluster: str
    all_usage: float


def _column(heading: str, width: int, value: Callable[[_Row], str], *, of_root: bool = True) -> Column[_Row]:
    def shown(row: _Row) -> str:
        return value(row) if of_root or row.record.user or row.record.parent else ""

    return Column(Field("", "", heading, shown), abs(width), right=width > 0)


def _minutes(by_tres: Mapping[str, float]) -> str:
    return ",".join(f"{tres}={by_tres[tres]:.0f}" for tres in TRES)


_FIELDS = Ledger(
    [
        _column("Account", -20, lambda row: " " * row.indent + row.record.account),
        _column("Cluster", 10, lambda row: row.cluster),
        _column("User", 10, lambda row: row.record.user),
        _column("Partition", 12, lambda _: ""),
        _column("RawShares", 10, lambda row: str(show_shares(row.record)), of_root=False),
        _column("NormShares", 11, lambda row: f"{row.standing.part_of_shares:f}"),
        _column("RawUsage", 11, lambda row: f"{row.standing.usage:.0f}"),
        _column("NormUsage", 11, lambda row: f"{row.standing.usage / (row.all_usage or 1):f}", of_root=False),
        _column("EffectvUsage", 13, lambda row: f"{row.standing.part_of_usage:f}"),
        _column("FairShare", 10, lambda row: f"{row.standing.fair_share:f}" if row.record.user else ""),
        _column("LevelFS", 10, lambda row: f"{row.standing.level_fairness:f}", of_root=False),
        _column("GrpTRESMins", 30, lambda row: show_limit(row.record.limits, "GrpTRESMins")),
        _column("GrpTRESRaw", 30, lambda row: _minutes(row.standing.used_minutes)),
        _column("TRESRunMins", 30, lambda row: _minutes(row.standing.promised_minutes)),
    ]
)


async def run(call: Invocation) -> int:
    settings, operands = SSHARE.parse(call.caller.arguments, call.caller.environ)
    listing.refuse_operands(operands, "name accounts with -A, and users with -u")
    if settings.list_fields:
        await call.out(_FIELDS.listing())
        return 0
    table = _FIELDS.table(settings.fields or (_LONG if settings.long else _USUAL).split(","), settings)
    view = await listing.describe_cluster(call, settings.clusters, brief=True)
    standings = {(each.association.account, each.association.user): each for each in await call.cluster.get_standings()}
    users, accounts = settings.users or [view.caller.name], [name.lower() for name in settings.accounts]

    rows: list[_Row] = []
    depths: dict[str, int] = {}
    all_usage = max(each.usage for each in standings.values())
    for _, each in Tree(Accounts(associations=(each.association for each in standings.values()))).walk():
        is_shown = settings.all_users or each.user in users if each.user else not settings.only_users
        if is_shown and (not accounts or each.account in accounts):
            depth = depths.get(each.account if each.user else each.parent, -1) + 1
            depths |= {} if each.user else {each.account: depth}
            rows.append(_Row(each, standings[each.account, each.user], depth, view.name, all_usage))
    await listing.print_pages(call, table.as_json(rows) if settings.json else table.pages(rows, header=settings.header))
    return 0
