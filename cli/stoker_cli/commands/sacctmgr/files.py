"""sacctmgr dump and load, in the format of Slurm's: `Account - 'vision':Fairshare=30`."""

import re
from collections.abc import Iterator
from copy import deepcopy

from stoker.accounts import Tree
from stoker.errors import StokerError
from stoker.quotas import ROOT
from stoker.spelling import quoted
from stoker.text import counted, legible
from stoker_cli.commands.sacctmgr import properties, words
from stoker_cli.commands.sacctmgr.edits import Edit
from stoker_protos.sharing_pb2 import Association, Qos

_LINE = re.compile(r"(cluster|parent|account|user|qos)\s*-\s*(.+)", re.IGNORECASE)
# A colon separates, unless it is in quotes or in a time.
_PART = re.compile(r"""(?:'[^']*'|"[^"]*"|:(?=[0-9])|[^:])+""")


def dump(tree: Tree, cluster: str) -> Iterator[str]:
    for qos in tree.qos.values():
        yield f"QOS - '{qos.name}'{_settings(qos, Qos(name=qos.name))}"
    parent = ""
    for _, each in tree.walk():
        above = each.account if each.user else each.parent
        if above != parent:
            yield f"Parent - '{(parent := above)}'"
        settings = _settings(each, Association(parent=each.parent))
        if each.user:
            yield f"User - '{each.user}':DefaultAccount='{tree.defaults[each.user]}'{settings}"
        else:
            yield f"Account - '{each.account}'{settings}" if above else f"Cluster - '{cluster}'{settings}"


def load(edit: Edit, text: str) -> None:
    """What the file names is added or changed, and the rest stays."""
    parent = ROOT
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                parent = _load_line(edit, legible(line.expandtabs(1)), parent)
            except StokerError as error:
                raise StokerError(f"line {number}: {error}") from None
    if edit.change.save or edit.change.save_qos:
        edit.report.append(
            f" Loading {counted(len(edit.change.save), 'association')} and {len(edit.change.save_qos)} QOS"
        )


def _load_line(edit: Edit, line: str, parent: str) -> str:
    if not (match := _LINE.fullmatch(line)) or not (parts := _PART.findall(match[2])):
        raise StokerError(f"{quoted(line)} is not like Account - 'name':Fairshare=10")
    kind, name, rest = match[1].lower(), parts[0].strip("\"' "), words.read([part.strip() for part in parts[1:]])
    if kind == "parent":
        return str(name).lower()
    if kind == "qos":
        qos = deepcopy(edit.tree.qos.get(name.lower())) or Qos(name=name.lower(), description=name.lower())
        properties.apply(qos, rest.conditions)
        edit.change.save_qos.append(qos)
        return parent
    account, user = {"cluster": (ROOT, ""), "account": (name.lower(), ""), "user": (parent, name)}[kind]
    record = deepcopy(edit.tree.associations.get((account, user))) or Association(account=account, user=user)
    record.parent = parent if kind == "account" else ""
    if default := rest.take("DefaultAccount"):
        record.is_default = default[0].lower() == account
    if set(rest.take("AdminLevel")) - {"None"} and user != "root":
        edit.report.append(f" Leaving out the AdminLevel of {user}: roles are given with `stoker user add --role`")
    edit.set(record, rest.conditions)
    return parent


def _settings(record: Association | Qos, blank: Association | Qos) -> str:
    known = properties.OF_QOS if isinstance(record, Qos) else properties.OF_ASSOCIATIONS
    shown = ((each.name, str(each.show(record))) for each in known if each.show(record) != each.show(blank))
    # The shorthands repeat what a TRES limit has said.
    return "".join(
        f':{name}="{value}"' if "'" in value else f":{name}='{value}'"
        for name, value in shown
        if not re.search("CPU|Nodes|Mem", name)
    )
