"""Keeping a job with several nodes under as low a switch as has room for it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.demand import Demand
from stoker_scheduler.core.placement import fit_on_several
from stoker_scheduler.core.pool import Portion, Room


def regroup(
    cluster: Cluster, demand: Demand, rooms: Sequence[Room], required: Collection[str], portions: list[Portion]
) -> list[Portion]:
    """Portions as good as those given, but closer together."""
    over = cluster.vacancies.switches_over
    lowest = {room.node: switches[0] for room in rooms if (switches := over(room.node))}
    spare = Counter(lowest.values())
    # Where no lowest switch will do, the fewest of them are taken.
    rooms = sorted(rooms, key=lambda room: (-spare[switch := lowest.get(room.node, -1)], switch))
    below: dict[int, list[Room]] = defaultdict(list)
    for room in rooms:
        for switch in over(room.node):
            below[switch].append(room)

    def height(switch: int) -> tuple[bool, int, int]:
        """Among the lowest the fullest goes first, so that whole switches stay free."""
        size = 0 if switch in spare else len(cluster.config.switches[switch].nodes)
        return switch not in spare, size, len(below[switch])

    for group in (*(below[switch] for switch in sorted(below, key=height)), rooms):
        closer = fit_on_several(demand, group, required) if len(group) >= demand.min_nodes else None
        if closer and not (demand.wide and len(closer) < len(portions)):
            return closer
    return portions
