"""Options that the commands which ask and steer have in common."""

from stoker.options import Option, comma_list, no_effect, refused, store, switch
from stoker.units import parse_count

NO_FEDERATION = "There is no federation"
NO_HIDDEN_PARTITIONS = "No partition is hidden"

CLUSTERS = Option(
    "-M --clusters --cluster=NAMES",
    "The cluster to ask, which must be this one or `all`",
    store("clusters", comma_list),
    "SLURM_CLUSTERS",
)
ONE_CLUSTER = [CLUSTERS, no_effect("--federation", NO_FEDERATION), no_effect("--local", NO_FEDERATION)]
JSON = [
    Option("--json[=VERSION]", "Print JSON, with the names of Slurm's v0.0.44 whatever the version", switch("json")),
    refused("--yaml[=VERSION]", "Use --json, which YAML readers accept too"),
]
ITERATE = Option(
    "-i --iterate=SECONDS", "Print again at this interval", store("interval", lambda text: parse_count(text, 1))
)
VERBOSE = no_effect("-v --verbose", "There is no debugging output")


def filter_values(text: str) -> list[str]:
    """An empty value is kept, so that `-p "$UNSET"` matches no job in place of every job."""
    return comma_list(text) or [""]
