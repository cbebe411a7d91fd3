"""sacctmgr show."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from stoker import quotas
from stoker.accounts import Tree
from stoker.options.sharing import ManagerSettings
from stoker_cli.commands.sacctmgr import properties
from stoker_cli.commands.sacctmgr.properties import Property
from stoker_cli.commands.sacctmgr.words import Words
from stoker_cli.format.specs import Ledger
from stoker_cli.format.table import Column, Field, Table
from stoker_protos.sharing_pb2 import Association

ENTITIES = ("accounts", "associations", "users", "qos", "clusters", "tres")
_FORMATS = {
    "associations": "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,"
    "MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins",
    "accounts": "Account,Descr,Org",
    "users": "User,DefaultAccount,Admin",
    "qos": "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,"
    "GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,"
    "MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES",
    "clusters": "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,"
    "MaxWall,QOS,DefaultQOS",
    "tres": "Type,Name,ID",
}
_MAXIMA = "MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
_WITH_ASSOCIATIONS = {
    "users": f"Cluster,Account,Partition,Share,Priority,{_MAXIMA}",
    "accounts": "Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,"
    f"GrpCPUMins,{_MAXIMA}",
}
_TRES_IDS = {"cpu": 1, "mem": 2, "node": 4, "gres/gpu": 1001}
_OF_TRES = [
    Property("Type", "Type", 8, lambda tres: tres.partition("/")[0]),
    Property("Name", "Name", 15, lambda tres: tres.partition("/")[2]),
    Property("ID", "ID", 6, _TRES_IDS.__getitem__),
]


class Site(NamedTuple):
    tree: Tree
    cluster: str
    # By user, in Slurm's words.
    roles: Mapping[str, str]


def rows_and_table(
    site: Site, entity: str, words: Words, settings: ManagerSettings
) -> tuple[Sequence[Any], Table[Any]]:
    linked = entity in _WITH_ASSOCIATIONS and (settings.with_associations or "withassoc" in words.flags)
    default = f"{_FORMATS[entity]},{_WITH_ASSOCIATIONS[entity]}" if linked else _FORMATS[entity]
    wanted = words.take("Format") or default.split(",")[: 4 if "wolimits" in words.flags else None]
    rows: Sequence[Any]
    if entity == "tres":
        rows, known = quotas.TRES, _OF_TRES
    elif entity == "qos":
        names = [name.lower() for name in words.take("Names", "QOS")]
        rows, known = [qos for qos in site.tree.qos.values() if not names or qos.name in names], properties.OF_QOS
    else:
        rows, known = _associations(site, entity, words, linked), _of_associations(site, "tree" in words.flags)
    words.refuse_the_rest()

    columns, items = {}, []
    for item in wanted:
        name, percent, size = item.partition("%")
        found = properties.find(name, known, "field")
        indented = found.heading == "Account" and "tree" in words.flags
        field: Field[Any] = Field("", "", found.heading, _as_text(found.show))
        columns[found.heading] = Column(field, 20 if indented else found.width, right=not indented)
        items.append(f"{found.heading}{percent}{size}")
    return rows, Ledger(columns.values()).table(items, settings)


def _as_text(show: Callable[[Any], object]) -> Callable[[Any], str]:
    return lambda row: str(show(row))


def _associations(site: Site, entity: str, words: Words, linked: bool) -> list[Association]:
    tree = site.tree
    users = words.take("Users", *(["Names"] if entity in ("users", "associations") else []))
    accounts = [name.lower() for name in words.take("Accounts", *(["Names"] if entity == "accounts" else []))]
    parents, qos = words.take("Parent"), words.take("QOS", "QosLevel")
    if entity == "clusters":
        return [tree.associations[quotas.ROOT, ""]] if set(words.take("Names")) <= {site.cluster} else []

    def is_wanted(each: Association) -> bool:
        own = [above.account for above in tree.lineage((each.account, ""))]
        return (
            (not users or each.user in users)
            and (not accounts or not set(accounts).isdisjoint(own if "withsubaccounts" in words.flags else own[:1]))
            and (not parents or each.parent in parents)
            and (not qos or not set(qos).isdisjoint(tree.allowed_qos((each.account, each.user))))
            and (each.is_default or "onlydefaults" not in words.flags)
        )

    rows = [each for _, each in tree.walk() if is_wanted(each)]
    if entity == "users":
        rows = sorted((each for each in rows if each.user), key=lambda each: each.user)
        rows = rows if linked else list({each.user: each for each in rows}.values())
    elif entity == "accounts":
        rows = sorted((each for each in rows if linked or not each.user), key=lambda each: each.account)
    return rows if "woplimits" in words.flags else [_with_inherited(tree, each) for each in rows]


def _with_inherited(tree: Tree, record: Association) -> Association:
    shown, account = deepcopy(record), tree.associations[record.account, ""]
    shown.description, shown.organization = account.description, account.organization
    shown.qos[:] = tree.allowed_qos((record.account, record.user))
    for above in tree.lineage((record.account, record.user)):
        shown.default_qos = shown.default_qos or above.default_qos
        shown.limits.update({k: bound for k, bound in above.limits.items() if k[:3] == "Max" and k not in shown.limits})
    return shown


def _of_associations(site: Site, as_tree: bool) -> list[Property]:
    def account(each: Association) -> str:
        depth = len(list(site.tree.lineage((each.account, each.user)))) - 1 if as_tree else 0
        return " " * depth + each.account

    return [
        Property("Account", "Account", 10, account),
        Property("User", "User", 10, lambda each: each.user),
        Property("Cluster", "Cluster", 10, lambda _: site.cluster),
        Property("Def Acct", "DefaultAccount", 10, lambda each: site.tree.defaults.get(each.user, "")),
        Property("Admin", "AdminLevel", 9, lambda each: site.roles.get(each.user, "None")),
        *properties.OF_ASSOCIATIONS,
        *(
            Property(heading, heading, width, lambda _: "")
            for heading, width in {
                "Partition": 10,
                "Priority": 10,
                "ControlHost": 15,
                "ControlPort": 12,
                "RPC": 5,
            }.items()
        ),
    ]
