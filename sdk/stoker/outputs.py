"""The names in a run's output folder. What the program saved lies beside these, under the names that it chose."""

import re

OUTPUT_VARIABLE = "STOKER_OUTPUT_DIR"

# What the node did for the run, with the output of its builds.
EXECUTION_LOG = "execution.log"
# The batch script's. With --output and no --error there is only the first.
STDOUT, STDERR = "stdout.txt", "stderr.txt"

_WORKER_LOG = re.compile(r"std(out|err)-\d+\.txt")
_NODE_FOLDER = re.compile(r"node-([1-9]\d{0,8})/")


def worker_logs(rank: int) -> tuple[str, str]:
    """The stdout and the stderr of srun's tasks of this rank, on whichever node they ran."""
    return f"stdout-{rank}.txt", f"stderr-{rank}.txt"


def node_folder(node_index: int) -> str:
    """What begins the names of a node's files, but for its workers' logs."""
    return f"node-{node_index}/" if node_index else ""


def split_node(name: str) -> tuple[int, str]:
    folder = _NODE_FOLDER.match(name)
    return (int(folder[1]), name[folder.end() :]) if folder else (0, name)


def is_worker_log(name: str) -> bool:
    return bool(_WORKER_LOG.fullmatch(name))


def is_log(name: str) -> bool:
    return name in (STDOUT, STDERR) or name.rpartition("/")[2] == EXECUTION_LOG or is_worker_log(name)
