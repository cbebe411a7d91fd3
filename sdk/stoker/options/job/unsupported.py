"""The options of sbatch, srun and salloc that Stoker does not carry out, grouped as in `table`.

One is accepted if the job does the same work without it, and refused if the job would not.
"""

from dataclasses import replace

from stoker.options.job.actions import positive
from stoker.options.job.table import NUMBER_COMPLAINT
from stoker.options.option import Option, no_effect, one_of, refused
from stoker.units import parse_memory_mb

_FLAT_CPUS = "Every hardware thread counts as one CPU, whatever its core and socket"
_NO_TOPOLOGY = "A job goes under the lowest switch that has room, and never waits for a better one"
_ONE_CLUSTER = "There is one cluster"
_NO_FREQUENCIES = "Clock rates and power are left to the node"
_NO_BURST_BUFFERS = "there are no burst buffers; copy the data in the script"
_NO_BROADCAST = "Only --bcast, which is refused, would use it"
_ONE_IDENTITY = "a job runs as whoever submits it; use sudo or sg to submit as another user or group"

_HINTS = ("compute_bound", "memory_bound", "multithread", "nomultithread")


def _check_hints(text: str) -> None:
    for hint in text.split(","):
        one_of(*_HINTS)(hint)


def _processor_count(spelling: str) -> Option:
    return replace(no_effect(spelling, _FLAT_CPUS, positive), complaint=NUMBER_COMPLAINT, exit_status=1)


FOR_ALL = [
    replace(no_effect("--hint=HINT", _FLAT_CPUS, _check_hints), exit_status=1, choices=_HINTS),
    _processor_count("--ntasks-per-core=N"),
    _processor_count("--ntasks-per-socket=N"),
    no_effect("--sockets-per-node=N", _FLAT_CPUS),
    no_effect("--cores-per-socket=N", _FLAT_CPUS),
    _processor_count("--threads-per-core=N"),
    no_effect("-B --extra-node-info=S[:C[:T]]", _FLAT_CPUS),
    no_effect("--gres-flags=FLAGS", "A job gets the CPUs near its GPUs if they are free, and otherwise any"),
    no_effect("--mem-bind=HOW", "The kernel chooses the NUMA node; numactl in the job can override it"),
    no_effect("-S --core-spec=N", "No cores are set aside for the system"),
    no_effect("--thread-spec=N", "No threads are set aside for the system"),
    no_effect("--contiguous", _NO_TOPOLOGY),
    no_effect("--switches=N[@TIME]", _NO_TOPOLOGY),
    no_effect("--network=TYPE", _NO_TOPOLOGY),
    no_effect("--segment=N", _NO_TOPOLOGY),
    no_effect("--prefer=FEATURES", "Only --constraint chooses nodes by their features"),
    no_effect("--tmp=SIZE", "Disk space is not counted", parse_memory_mb),
    no_effect("-s --oversubscribe", "Jobs never share a CPU; steps do with --overlap"),
    no_effect("-k --no-kill[=off]", "A job that loses a node always ends, or is requeued"),
    no_effect("--oom-kill-step[=0|1]", "The kernel chooses what to kill when memory runs out"),
    no_effect("-M --clusters --cluster=LIST", _ONE_CLUSTER),
    no_effect("--cluster-constraint=FEATURES", _ONE_CLUSTER),
    no_effect("--cpu-freq=RATE", _NO_FREQUENCIES),
    no_effect("--gpu-freq=RATE", _NO_FREQUENCIES),
    no_effect("--power=FLAGS", _NO_FREQUENCIES),
    no_effect("--acctg-freq=RATES", "Usage is always recorded"),
    no_effect("--profile=TYPES", "Totals and peaks are recorded, but no time series"),
    no_effect("--delay-boot=MINUTES", "Nodes are never rebooted"),
    no_effect("--mcs-label=LABEL", "There are no security categories"),
    no_effect("--extra=TEXT", "It is not recorded; --comment is"),
    refused("--gpus-per-socket=[TYPE:]N", "sockets are not counted; use --gpus-per-node", "*_GPUS_PER_SOCKET"),
    refused("--priority=N", "use --nice, or scontrol update as an admin"),
    refused("--reboot", "nodes are never rebooted; leave it out"),
    refused("--resv-ports[=N]", "every job has one port of its own, in STOKER_MASTER_PORT"),
    refused("--resources=LIST", "there are no hierarchical resources; use --licenses"),
    refused("--bb=SPEC", _NO_BURST_BUFFERS, "*_BURST_BUFFER"),
    refused("--bbf=FILE", _NO_BURST_BUFFERS),
    refused("--uid=USER", _ONE_IDENTITY),
    refused("--gid=GROUP", _ONE_IDENTITY),
]

FOR_SBATCH_AND_SALLOC = [
    no_effect("--wait-all-nodes=0|1", "A job starts on all of its nodes or on none", one_of("0", "1")),
    no_effect("--consolidate-segments", _NO_TOPOLOGY),
    no_effect("--spread-segments", _NO_TOPOLOGY),
    no_effect("--stepmgr", "The controller places every step"),
]

FOR_SRUN_AND_SALLOC = [
    refused("--x11[=NODES]", "X11 is not forwarded; use ssh -X to the node"),
]

FOR_SBATCH = [
    no_effect("--ignore-pbs", "#PBS and #BSUB lines are never read"),
    refused("--batch=FEATURES", "the script runs on the job's first node; use --constraint", "SBATCH_BATCH"),
]

FOR_SALLOC = [
    no_effect("--get-user-env[=MODE]", "The command has the caller's variables"),
]

FOR_SRUN = [
    no_effect("--accel-bind=HOW", "Only --gpu-bind divides the GPUs"),
    no_effect("--msg-timeout=SECONDS", "srun waits for a daemon that is restarting"),
    no_effect("-T --threads=N", "srun reaches all nodes at once"),
    no_effect("--slurmd-debug=LEVEL", "The agent writes to its own log"),
    no_effect("--compress[=TYPE]", _NO_BROADCAST),
    no_effect("--send-libs[=yes|no]", _NO_BROADCAST),
    no_effect("--bcast-exclude=PATHS", _NO_BROADCAST),
    refused("--bcast[=PATH]", "copy the program with sbcast first", "SLURM_BCAST"),
    refused("--prolog=PROGRAM", "run the program before srun", "SLURM_PROLOG"),
    refused("--epilog=PROGRAM", "run the program after srun", "SLURM_EPILOG"),
    refused("--task-prolog=PROGRAM", "have srun start a script that runs it first", "SLURM_TASK_PROLOG"),
    refused("--task-epilog=PROGRAM", "have srun start a script that runs it last", "SLURM_TASK_EPILOG"),
    refused("--het-group=GROUPS", "there are no heterogeneous jobs; use --multi-prog, or several steps"),
    refused("-Z --no-allocate", "every task belongs to a job; use --jobid to join one"),
    refused("--wait-for-children", "a task ends with its first process; have that wait for its children"),
]
