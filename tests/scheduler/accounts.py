"""Accounts for the tests of the core."""

from stoker_protos.sharing_pb2 import AccountsChange, Association
from stoker_scheduler.core.sharing.changes import AccountsChanged


def change(sim, *associations, qos=(), **more):
    return sim.apply(AccountsChanged(AccountsChange(save=associations, save_qos=qos, **more)))


def account(name, *users, parent="root", **fields):
    return [Association(account=name, parent=parent, **fields), *(Association(account=name, user=u) for u in users)]


def open_qos(sim, *qos):
    """For everybody."""
    change(sim, Association(account="root", qos=sorted({"normal", *(each.name for each in qos)})), qos=qos)
