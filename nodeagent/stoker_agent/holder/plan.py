"""What the agent asks of a holder. It travels by `marshal`, which costs no import."""

from typing import TypedDict

# A source, a target, and whether it is read-only.
PlannedBind = tuple[str, str, bool]


class ContainerPlan(TypedDict):
    runtime: str
    # The text of config.json.
    config: str
    # What the user must be able to read.
    sources: list[str]
    # Sources that are made if they are missing.
    made: list[str]
    image: str
    # The folder for what the container writes.
    layer: str
    # A holder that has the overlay mounted already, since a layer may be mounted only once; 0 for none.
    donor: int
    # Made in a new layer, if the image lacks them.
    folders: list[str]
    # By file, a line to put first in it.
    lines: dict[str, str]


class Plan(TypedDict):
    # For a job without a container.
    binds: list[PlannedBind]
    container: ContainerPlan | None
