"""Where each association stands, for sshare."""

from stoker.quotas import ROOT, TRES
from stoker_protos.sharing_pb2 import Standing
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.sharing.fair_tree import Level
from stoker_scheduler.core.sharing.meters import BILLING, BY_TRES


def standings(cluster: Cluster) -> list[Standing]:
    books, now, fair_tree = cluster.books, cluster.now, cluster.priorities.fair_tree
    fair_shares = cluster.priorities.fair_shares()
    accounts = (account for account, user in books.of_places if not user)
    levels = {level.place: level for account in accounts for level in fair_tree.levels(account, now)}
    found = []
    for place, tally in books.of_places.items():
        level = levels.get(place) or Level(place, 0, float(place == (ROOT, "")), 0)
        found.append(
            Standing(
                association=next(books.tree.lineage(place)),
                part_of_shares=level.part_of_shares,
                part_of_usage=level.part_of_usage,
                level_fairness=level.fairness,
                fair_share=fair_shares.get(place, 0),
                usage=tally.used(BILLING, now),
                used_minutes={tres: tally.used(BY_TRES[tres], now) / 60 for tres in TRES},
                promised_minutes={tres: tally.promised(BY_TRES[tres], now) / 60 for tres in TRES},
            )
        )
    return found
