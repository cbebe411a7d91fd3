"""Fair Tree: of two sibling accounts, all the users of the one that has had less of its share go first."""

from collections.abc import Iterator
from itertools import groupby
from math import inf
from typing import NamedTuple

from stoker.accounts import Place, shares_of
from stoker.quotas import ROOT
from stoker_protos.sharing_pb2 import Association
from stoker_scheduler.core.sharing.books import Books
from stoker_scheduler.core.sharing.meters import BILLING

# A running job counts as if it had run this much longer. Otherwise one user would take all that falls free at once.
_LOOKAHEAD_SECONDS = 300


class Level(NamedTuple):
    """An association among its siblings."""

    place: Place
    part_of_shares: float
    part_of_usage: float
    # Above 1, it has had less than its share.
    fairness: float


class FairTree:
    """It holds until the tree changes or a user without an association appears."""

    def __init__(self, books: Books) -> None:
        self._books, self.tree = books, books.tree
        self._children: dict[str, list[Association]] = {}
        places = dict.fromkeys([*self.tree.associations, *books.of_places])
        for place in places:
            own, *above = self.tree.lineage(place)
            # An account with Fairshare=parent only groups: its children compete with its siblings.
            if above and (own.user or not own.shares_of_parent):
                parent = next(each for each in above if not each.shares_of_parent)
                self._children.setdefault(parent.account, []).append(own)
            books.of_place(place)
        self.size = len(places)
        self._users = sum(1 for _, user in places if user)

    def levels(self, account: str, now: float, lookahead: float = 0) -> list[Level]:
        def usage(place: Place) -> float:
            tally = self._books.of_places[place]
            return tally.used(BILLING, now) + lookahead * tally.charged[BILLING]

        children = self._children.get(account, ())
        all_shares = sum(shares_of(child) for child in children if not child.shares_of_parent)
        all_usage, levels = usage((account, "")), []
        for child in children:
            place = child.account, child.user
            shares = shares_of(child) / all_shares if all_shares else 0
            used = usage(place) / all_usage if all_usage else 0
            fairness = inf if child.shares_of_parent else shares and (shares / used if used else inf)
            levels.append(Level(place, shares, used, fairness))
        return levels

    def factors(self, now: float) -> dict[Place, float]:
        """For each user in each account: 1 for the first, and near 0 for the last. Equals have the same."""
        factors: dict[Place, float] = {}
        for equals in self._ranked([ROOT], now):
            factors |= dict.fromkeys(equals, 1 - len(factors) / self._users)
        return factors

    def _ranked(self, accounts: list[str], now: float) -> Iterator[list[Place]]:
        levels = [level for account in accounts for level in self.levels(account, now, _LOOKAHEAD_SECONDS)]
        levels.sort(key=lambda level: -level.fairness)
        for _, equals in groupby(levels, key=lambda level: level.fairness):
            places = [level.place for level in equals]
            users, inner = [place for place in places if place[1]], [name for name, user in places if not user]
            # Accounts that tie are ranked as one, and users who tie with them stand with their first.
            below = self._ranked(inner, now) if inner else iter(())
            if first := users + next(below, []):
                yield first
            yield from below
