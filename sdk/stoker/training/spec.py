"""What a training run asks for: all that a job file or the command line can say."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stoker.tuning.plan import Tuning


@dataclass(frozen=True)
class RunSpec:
    """What is empty is left to the cluster. Values are as they would be typed, and sbatch's options check them."""

    # A program with its arguments, or one string for the shell. A .py, .R or .sh file gets its interpreter.
    command: tuple[str, ...] | str = ()
    # Each reaches the program as --NAME=VALUE, in this order.
    flags: Mapping[str, str] = field(default_factory=dict)
    name: str = ""
    workspace: str = ""
    experiment: str = ""
    machine: str = ""
    # On more than one, the command runs once on each, with the variables of --rendezvous.
    nodes: int | None = None
    # The command is a script that calls srun itself, so it runs on the first node alone.
    calls_srun: bool = False
    image: str = ""
    # Each as for --volume.
    volumes: tuple[str, ...] = ()
    # A shell command, whose work is cached.
    setup: str = ""
    # As for --retain.
    retention: str = ""
    # Set for the program, whatever the submitter's own variables are.
    environment: Mapping[str, str] = field(default_factory=dict)
    # Any other options of sbatch, as words of its command line. They beat the fields above.
    options: tuple[str, ...] = ()
    # Makes it a sweep. A single run takes no notice of it.
    tuning: Tuning | None = None
