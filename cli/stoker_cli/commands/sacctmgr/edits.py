"""add, modify and delete: from the words and the present tree to one change, and Slurm's report of it."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from stoker.accounts import Tree
from stoker.errors import StokerError
from stoker.quotas import ROOT
from stoker.spelling import quoted
from stoker_cli.commands.sacctmgr import properties
from stoker_cli.commands.sacctmgr.properties import Property
from stoker_cli.commands.sacctmgr.words import Term, Words, abbreviates
from stoker_protos.sharing_pb2 import AccountsChange, Association, Qos

_ABOUT_ACCOUNTS = ("Description", "Organization")
_NOT_HERE = {
    "AdminLevel": "roles are given with `stoker user add NAME --role operator` or `--role admin`",
    "Partitions": "an association is for all partitions",
}


@dataclass
class Edit:
    tree: Tree
    cluster: str
    change: AccountsChange = field(default_factory=AccountsChange)
    report: list[str] = field(default_factory=list)

    def set(self, record: Association, terms: Sequence[Term]) -> list[Property]:
        if any(term.sign for term in terms) and not record.qos:
            above = record.account if record.user else record.parent
            record.qos.extend(self.tree.allowed_qos(self.tree.place_of(above, "")))
        changed = properties.apply(record, terms)
        if record.user and (wrong := next((p for p in changed if p.name in (*_ABOUT_ACCOUNTS, "Parent")), None)):
            raise StokerError(f"Unknown option: a user has no {wrong.name}")
        if any(term.sign for term in terms) and not record.qos:
            raise StokerError(f"that would leave {record.user or record.account} no QOS; give it another first")
        self.change.save.append(record)
        return changed

    def label(self, record: Association) -> str:
        if record.user:
            return f"  C = {self.cluster:<10} A = {record.account:<20} U = {record.user:<9}"
        return f"  C = {self.cluster:<10} A = {record.account}" + (f" of {record.parent}" if record.parent else "")


def add_account(edit: Edit, words: Words) -> None:
    names = _lower(words.take("Names", "Accounts"))
    names = [name for name in _needed(names, "account") if (name, "") not in edit.tree.associations]
    for name in names:
        record = Association(account=name, parent=ROOT)
        changed = edit.set(record, _new_settings(words))
        saved = edit.change.save[-1]
        saved.description = record.description or name
        saved.organization = record.organization or (name if record.parent == ROOT else record.parent)
    if names:
        own = [each for each in changed if each.name not in (*_ABOUT_ACCOUNTS, "Parent")]
        edit.report += [
            " Adding Account(s)",
            *(f"  {name}" for name in names),
            " Settings",
            f"  Description     = {record.description or 'Account Name'}",
            f"  Organization    = {record.organization or 'Parent/Account Name'}",
            " Associations",
            *(f"  A = {name:<10} C = {edit.cluster:<10}" for name in names),
        ]
        if own or record.parent != ROOT:
            edit.report += [" Settings", *_values(record, own, 13), f"  Parent        = {record.parent}"]


def add_user(edit: Edit, words: Words) -> None:
    names, default = _needed(words.take("Names", "Users"), "user"), _lower(words.take("DefaultAccount"))
    accounts = _lower(words.take("Accounts")) or default
    if not accounts:
        raise StokerError("Need name of account to add user to: give Account=NAME")
    if unknown := [account for account in accounts if (account, "") not in edit.tree.associations]:
        raise StokerError(f"This account {quoted(unknown[0])} doesn't exist; `sacctmgr add account` makes it")
    places = [
        (account, name) for name in names for account in accounts if (account, name) not in edit.tree.associations
    ]
    for account, name in places:
        changed = edit.set(record := Association(account=account, user=name), _new_settings(words))
    if not places:
        return
    for name in names if default else ():
        _make_default(edit, name, default[0])
    if new := [name for name in names if name not in edit.tree.defaults]:
        edit.report += [" Adding User(s)", *(f"  {name}" for name in new)]
        edit.report += [" Settings =", f"  Default Account = {default[0]}"] if default else []
    edit.report.append(" Associations =")
    edit.report += (f"  U = {name:<9} A = {account:<10} C = {edit.cluster:<10}" for account, name in places)
    edit.report += [" Non Default Settings", *_values(record, changed, 13)]


def add_qos(edit: Edit, words: Words) -> None:
    names = [name for name in _needed(_lower(words.take("Names")), "QOS") if name not in edit.tree.qos]
    for name in names:
        changed = properties.apply(qos := Qos(name=name, description=name), _new_settings(words))
        edit.change.save_qos.append(qos)
    if names:
        own = [each for each in changed if each.name != "Description"]
        edit.report += [" Adding QOS(s)", *(f"  {name}" for name in names), " Settings"]
        edit.report += [f"  Description    = {qos.description}", *_values(qos, own, 24)]


def modify_account(edit: Edit, words: Words) -> None:
    _modify(edit, words, _chosen_accounts(edit, words), "account")


def modify_user(edit: Edit, words: Words) -> None:
    records = _chosen_users(edit, words)
    if default := _take_setting(words, "DefaultAccount"):
        names = list(dict.fromkeys(record.user for record in records))
        if words.settings:
            _modify(edit, words, records, "user")
        for name in names:
            _make_default(edit, name, default.lower())
        edit.report += [" Modified users...", *(f"  {name}" for name in names)] if names else []
    else:
        _modify(edit, words, records, "user")


def modify_cluster(edit: Edit, words: Words) -> None:
    """Its settings are those of the root account, which all others inherit."""
    if set(_lower(words.take("Names"))) <= {edit.cluster}:
        words.refuse_the_rest()
        _modify(edit, words, [edit.tree.associations[ROOT, ""]], "cluster")


def modify_qos(edit: Edit, words: Words) -> None:
    names = _chosen_qos(edit, words)
    if _resets_usage(words):
        edit.change.reset_qos_usage.extend(names)
    for name in names:
        properties.apply(qos := deepcopy(edit.tree.qos[name]), words.settings)
        edit.change.save_qos.append(qos)
    edit.report += [" Modified qos...", *(f"  {name}" for name in names)] if names else []


def delete_account(edit: Edit, words: Words) -> None:
    names = [record.account for record in _chosen_accounts(edit, words)]
    for record in edit.tree.associations.values():
        if record.account in names:
            edit.change.remove.add(account=record.account, user=record.user)
        elif record.parent in names:
            raise StokerError(f"account {record.parent} still has {record.account} below it; move or delete that first")
    edit.report += [" Deleting accounts...", *(f"  {name}" for name in names)] if names else []


def delete_user(edit: Edit, words: Words) -> None:
    by_account = any(abbreviates(term.key, ["Accounts"]) for term in words.conditions)
    places = [(record.account, record.user) for record in _chosen_users(edit, words)]
    edit.change.remove.extend(Association(account=account, user=user) for account, user in places)
    staying = {user for _, user in edit.tree.associations.keys() - set(places)}
    if places and by_account:
        edit.report.append(" Deleting user associations...")
        edit.report += (f"  C = {edit.cluster:<10} A = {account:<10} U = {user:<9}" for account, user in places)
    if gone := list(dict.fromkeys(f"  {user}" for _, user in places if user not in staying)):
        edit.report += [" Deleting users (No Associations)..." if by_account else " Deleting users...", *gone]


def delete_qos(edit: Edit, words: Words) -> None:
    """It also leaves every list that names it."""
    names = _chosen_qos(edit, words)
    edit.change.remove_qos.extend(names)
    for record in edit.tree.associations.values():
        if record.default_qos in names:
            who = record.user or record.account
            raise StokerError(f"QOS {record.default_qos} is the default of {who}; set DefaultQOS to another first")
        if not set(names).isdisjoint(record.qos):
            edit.change.save.append(record)
            edit.change.save[-1].qos[:] = [name for name in record.qos if name not in names]
    for qos in edit.tree.qos.values():
        if not set(names).isdisjoint(qos.preempts):
            edit.change.save_qos.append(qos)
            edit.change.save_qos[-1].preempts[:] = [name for name in qos.preempts if name not in names]
    edit.report += [" Deleting QOS(s)...", *(f"  {name}" for name in names)] if names else []


def add_cluster(edit: Edit, words: Words) -> None:
    raise StokerError(f"This cluster {edit.cluster} already exists, and there can be no other. Not adding.")


def refuse_what_is_not_here(words: Words) -> None:
    for term in (*words.conditions, *words.settings):
        for key, advice in _NOT_HERE.items():
            if abbreviates(term.key, [key]) and len(term.key) > 3 and term.value.lower() != "none":
                raise StokerError(f"{key.removesuffix('s')} cannot be set here: {advice}")
    words.take("AdminLevel")


def _modify(edit: Edit, words: Words, records: list[Association], kind: str) -> None:
    if not words.settings:
        raise StokerError("You didn't give me anything to set; end with `set KEY=VALUE`")
    if _resets_usage(words):
        edit.change.reset_usage.extend(records)
    for record in records:
        edit.set(deepcopy(record), words.settings)
    if records:
        heading = (
            " Modified cluster defaults for associations..."
            if kind == "cluster"
            else f" Modified {kind} associations..."
        )
        edit.report += [heading, *map(edit.label, records)]


def _make_default(edit: Edit, user: str, account: str) -> None:
    if not any((each.account, each.user) == (account, user) for each in edit.change.save):
        if (account, user) not in edit.tree.associations:
            raise StokerError(f"{user} is not in account {quoted(account)}; `sacctmgr add user` comes first")
        edit.change.save.append(edit.tree.associations[account, user])
    for each in edit.change.save:
        if each.user == user:
            each.is_default = each.account == account


def _chosen_accounts(edit: Edit, words: Words) -> list[Association]:
    names, parents = _lower(words.take("Names", "Accounts")), _lower(words.take("Parent"))
    words.refuse_the_rest()
    _needed(names or parents, "account")
    accounts = (each for _, each in edit.tree.walk() if not each.user)
    return [
        each
        for each in accounts
        if each.account in (names or [each.account]) and each.parent in (parents or [each.parent])
    ]


def _chosen_users(edit: Edit, words: Words) -> list[Association]:
    names, accounts = words.take("Names", "Users"), _lower(words.take("Accounts"))
    words.refuse_the_rest()
    _needed(names or accounts, "user")
    users = (each for _, each in edit.tree.walk() if each.user)
    return [
        each for each in users if each.user in (names or [each.user]) and each.account in (accounts or [each.account])
    ]


def _chosen_qos(edit: Edit, words: Words) -> list[str]:
    names = _needed(_lower(words.take("Names", "QOS")), "QOS")
    words.refuse_the_rest()
    return [name for name in names if name in edit.tree.qos]


def _resets_usage(words: Words) -> bool:
    if (value := _take_setting(words, "RawUsage")) not in (None, "0"):
        raise StokerError("RawUsage can only be set to 0")
    return value is not None


def _take_setting(words: Words, key: str) -> str | None:
    taken = [term for term in words.settings if abbreviates(term.key, [key]) and term.key.lower() != "def"]
    words.settings = [term for term in words.settings if term not in taken]
    return taken[-1].value if taken else None


def _new_settings(words: Words) -> list[Term]:
    return [*words.conditions, *words.settings]


def _values(record: object, changed: list[Property], width: int) -> list[str]:
    known = properties.OF_QOS if isinstance(record, Qos) else properties.OF_ASSOCIATIONS
    shown = ((each.name.replace("DefaultQOS", "DefQOS"), each.show(record)) for each in known if each in changed)
    return [f"  {name:<{width}} = {value}" for name, value in shown]


def _needed(names: list[str], kind: str) -> list[str]:
    if not names or not all(names):
        raise StokerError(f"Need name of {kind}: give it after the word {kind.lower()}, or as Name=NAME")
    return list(dict.fromkeys(names))


def _lower(names: list[str]) -> list[str]:
    return [name.lower() for name in names]


EDITS: dict[str, dict[str, Callable[[Edit, Words], None]]] = {
    "add": {"accounts": add_account, "users": add_user, "qos": add_qos, "clusters": add_cluster},
    "modify": {"accounts": modify_account, "users": modify_user, "qos": modify_qos, "clusters": modify_cluster},
    "delete": {"accounts": delete_account, "users": delete_user, "qos": delete_qos},
}
