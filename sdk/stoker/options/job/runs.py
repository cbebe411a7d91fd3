"""Stoker's own options that make a job a training run, and its machine types."""

from stoker.errors import StokerError
from stoker.options.job.actions import or_else
from stoker.options.job.settings import JobOptions
from stoker.options.option import Option, extend, store, switch
from stoker.runs.names import MAX_FLAGS, checked_name, checked_tree, parse_flag
from stoker.text import encode, legible
from stoker.units import parse_count


def _set_snapshot(options: JobOptions, text: str) -> None:
    """One that is left empty tells the controller that nobody has taken it."""
    options.take_snapshot, options.request.snapshot = not text, text and checked_tree(text)


def _add_flag(options: JobOptions, text: str) -> None:
    """Repeats add up, so the command line overrides a directive by naming the same flag."""
    flags, new = options.request.flags, parse_flag(text)
    if earlier := next((flag for flag in flags if flag.name == new.name), None):
        earlier.value = new.value
    elif len(flags) < MAX_FLAGS:
        flags.append(new)
    else:
        raise StokerError(f"there may be at most {MAX_FLAGS} flags; put the others in a file")


def _set_trial(options: JobOptions, text: str) -> None:
    sweep, colon, number = text.partition(":")
    if not colon:
        raise StokerError("give the sweep's job and the trial's number, as in 7:0")
    options.request.trial.sweep_id, options.request.trial.number = parse_count(sweep, least=1), parse_count(number)


# fmt: off
FOR_ALL = [
    Option("--machine=TYPE", "Give each node the CPUs, memory and GPUs of this type, unless other options say "
           "otherwise; `stoker machines` lists them (Stoker's own)", store("request.machine", legible)),
    Option("--rendezvous", "Give each task MASTER_ADDR, MASTER_PORT, PyTorch's rank variables and TF_CONFIG "
           "(Stoker's own)", switch("request.rendezvous")),
]

FOR_SBATCH = [
    Option("--snapshot[=ID]", "Run in a copy of the working directory as it is now, or in an earlier run's copy "
           "(Stoker's own)", _set_snapshot),
    Option("--workspace=NAME", "The workspace, which is an account, of the run (Stoker's own)",
           store("request.account", legible)),
    Option("--experiment=NAME", "File the run under this experiment of its workspace (Stoker's own)",
           store("request.experiment", or_else("", checked_name))),
    Option("--flag=NAME=VALUE", "Record this setting, and add --NAME=VALUE to the script's arguments; may be repeated "
           "(Stoker's own)", _add_flag),
    Option("--setup=COMMAND", "Prepare each node with this shell command, once for all runs that have the same; "
           "repeat it for further lines (Stoker's own)", extend("request.setup", lambda text: [encode(text)])),
    Option("--trial=SWEEP:N", "Be trial N of that job of yours, and be cancelled when it ends (Stoker's own)",
           _set_trial),
]
# fmt: on
