"""The accounts, their users and the QOS, indexed. A change makes a new one."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from stoker.quotas import DEFAULT_QOS, ROOT
from stoker_protos.sharing_pb2 import Accounts, Association, Qos

# An account, and one of its users or "" for the account itself.
Place = tuple[str, str]


def first_accounts() -> Accounts:
    return Accounts(
        associations=[
            Association(account=ROOT, description="default root account", organization=ROOT, qos=[DEFAULT_QOS]),
            Association(account=ROOT, user="root", is_default=True),
        ],
        qos=[Qos(name=DEFAULT_QOS, description="Normal QOS default")],
    )


def shares_of(association: Association) -> int:
    return association.shares if association.HasField("shares") else 1


class Tree:
    def __init__(self, record: Accounts) -> None:
        self.record = record
        self.associations = {(each.account, each.user): each for each in record.associations}
        self.qos = {qos.name: qos for qos in record.qos}
        self.defaults = {each.user: each.account for each in record.associations if each.is_default}
        # Until then, the accounts and QOS that jobs name are only recorded.
        self.in_use = len(self.associations) > 2 or len(self.qos) > 1

    def place_of(self, account: str, user: str) -> Place:
        """A job from before there were accounts may name any."""
        return account if (account, "") in self.associations else ROOT, user

    def qos_named(self, name: str) -> Qos:
        return self.qos.get(name) or self.qos[DEFAULT_QOS]

    def lineage(self, place: Place) -> Iterator[Association]:
        """From there up to the root. A user without an association has one with nothing set."""
        account, user = place
        if user:
            yield self.associations.get(place) or Association(account=account, user=user)
        while account:
            yield (association := self.associations[account, ""])
            account = association.parent

    def walk(self, more: Iterable[Place] = ()) -> Iterator[tuple[int, Association]]:
        """Each with its depth. An account is followed by its users, and then by its accounts, both by name."""
        below: dict[str, list[Association]] = {}
        for place in sorted({*self.associations, *more}, reverse=True):
            each = next(self.lineage(place))
            below.setdefault(each.account if each.user else each.parent, []).append(each)
        waiting = [(0, each) for each in below[""]]
        while waiting:
            depth, each = waiting.pop()
            yield depth, each
            children = () if each.user else below.get(each.account, ())
            waiting += ((depth + 1, child) for child in sorted(children, key=lambda child: bool(child.user)))

    def allowed_qos(self, place: Place) -> list[str]:
        return next((list(each.qos) for each in self.lineage(place) if each.qos), [DEFAULT_QOS])

    def default_qos(self, place: Place) -> str:
        allowed = self.allowed_qos(place)
        chosen = next((each.default_qos for each in self.lineage(place) if each.default_qos), "")
        return chosen or (allowed[0] if len(allowed) == 1 else DEFAULT_QOS)

    @cached_property
    def highest_qos_priority(self) -> int:
        return max(qos.priority for qos in self.qos.values())

    @cached_property
    def preempted_by(self) -> dict[str, set[str]]:
        """For each QOS, those that preempt it, or preempt one that does."""
        above: dict[str, set[str]] = {name: set() for name in self.qos}
        for name, qos in self.qos.items():
            reached = list(qos.preempts)
            while reached:
                if name not in above[lower := reached.pop()]:
                    above[lower].add(name)
                    reached += self.qos[lower].preempts
        return above
