"""The options that sbatch, srun and salloc carry out, grouped by which of them take each.

A command reads only the variables with its own prefix: SBATCH, SALLOC, or for srun SLURM and SRUN.
`*` stands for the prefix of each.
"""

from collections.abc import Callable

from stoker import constraints, dependencies, licenses
from stoker.binding import parse_cpu_bind, parse_gpu_bind
from stoker.options.job import actions
from stoker.options.job.actions import as_typed, or_else
from stoker.options.option import Option, count, one_of, store, switch
from stoker.text import encode, legible
from stoker.times import parse_minutes, parse_period
from stoker.units import parse_count, parse_memory_mb

NUMBER_COMPLAINT = "Invalid numeric value for {name}"
_GRES_COMPLAINT = "Invalid generic resource (gres) specification"


def _number(spelling: str, help: str, field: str, variables: str = "", least: int = 1) -> Option:
    action = store(field, lambda text: parse_count(text, least))
    return Option(spelling, help, action, variables, NUMBER_COMPLAINT, exit_status=1)


def _gpus(spelling: str, help: str, field: actions.GpuField, variables: str) -> Option:
    return Option(spelling, help, actions.set_gpus(field), variables, _GRES_COMPLAINT, exit_status=1)


def _memory(spelling: str, help: str, field: str, variables: str) -> Option:
    return Option(spelling, help, store(field, parse_memory_mb), variables)


def _text(spelling: str, help: str, field: str, variables: str = "") -> Option:
    return Option(spelling, help, store(field, legible), variables)


def _expression(spelling: str, help: str, field: str, parse: Callable[[str], object], variables: str = "") -> Option:
    return Option(spelling, help, store(field, as_typed(parse)), variables, complaint="", exit_status=1)


# fmt: off
_RESOURCES = [
    Option("-N --nodes=N[-MAX]", "Run on this many nodes", actions.set_nodes, "SLURM_NNODES SLURM_JOB_NUM_NODES",
           "Invalid node count specification"),
    Option("--use-min-nodes", "Take the low end of a range in --nodes", switch("use_min_nodes"), "*_USE_MIN_NODES"),
    _number("-n --ntasks=N", "Run this many tasks", "request.tasks", "SLURM_NPROCS SLURM_NTASKS"),
    _number("--ntasks-per-node --tasks-per-node=N", "Run this many tasks on each node", "request.tasks_per_node",
            "SLURM_NTASKS_PER_NODE"),
    _number("--ntasks-per-gpu=N", "Run this many tasks on each GPU", "request.tasks_per_gpu", "SLURM_NTASKS_PER_GPU"),
    Option("--tres-per-task=LIST", "CPUs and GPUs for each task, as in cpu=4,gres/gpu=1", actions.set_task_resources,
           "*_TRES_PER_TASK"),
    _number("-c --cpus-per-task=N", "CPUs for each task", "request.cpus_per_task", "SLURM_CPUS_PER_TASK"),
    _number("--cpus-per-gpu=N", "CPUs for each GPU", "request.cpus_per_gpu", "*_CPUS_PER_GPU"),
    _number("--mincpus=N", "At least this many CPUs on each node", "request.min_cpus_per_node"),
    _memory("--mem=SIZE", "Memory on each node, in MB unless it ends in K, G or T; 0 for all of it",
            "request.memory_per_node_mb", "*_MEM_PER_NODE"),
    _memory("--mem-per-cpu=SIZE", "Memory for each CPU", "request.memory_per_cpu_mb", "*_MEM_PER_CPU"),
    _memory("--mem-per-gpu=SIZE", "Memory for each GPU", "request.memory_per_gpu_mb", "*_MEM_PER_GPU"),
    Option("--gres=gpu[:TYPE][:N]", "GPUs on each node; shard:N is a part of one", actions.set_gres,
           "*_GRES SLURM_STEP_GRES", _GRES_COMPLAINT,
           exit_status=1),
    _gpus("-G --gpus=[TYPE:]N", "GPUs in all", "gpus", "*_GPUS"),
    _gpus("--gpus-per-node=[TYPE:]N", "GPUs on each node", "gpus_per_node", "*_GPUS_PER_NODE"),
    _gpus("--gpus-per-task=[TYPE:]N", "GPUs for each task, which sees only its own", "gpus_per_task",
          "*_GPUS_PER_TASK"),
    Option("--gpu-bind=HOW", "Which GPUs each task sees, as in per_task:1, single:2, map_gpu:0,1 or none",
           store("step.gpu_bind", as_typed(parse_gpu_bind)), "*_GPU_BIND", complaint=""),
    Option("--tres-bind=gres/gpu:HOW", "The same as --gpu-bind", store("step.gpu_bind", actions.resource_binding),
           "*_TRES_BIND"),
    _expression("-L --licenses=NAME[:N],...", "Licenses to hold while running", "request.licenses", licenses.parse),
]

_PLACEMENT = [
    Option("-p --partition=LIST", "Run in the first of these partitions that has room", actions.set_partitions,
           "*_PARTITION"),
    Option("-w --nodelist=HOSTS", "Run on these nodes; a value with a slash is a file of them", actions.set_nodelist,
           complaint="Invalid node name specified", exit_status=1),
    Option("-F --nodefile=FILE", "Run on the nodes that this file lists", store("node_file")),
    Option("-x --exclude=HOSTS", "Keep off these nodes; a value with a slash is a file of them", actions.set_exclude,
           complaint="Invalid node name specified", exit_status=1),
    _expression("-C --constraint=FEATURES", "Run on nodes with these features, joined by & and |", "request.constraint",
                constraints.parse, "*_CONSTRAINT"),
    _text("--reservation=NAME", "Run in this reservation", "request.reservation", "*_RESERVATION"),
    Option("--exclusive[=user|mcs|topo]", "Take whole nodes, or with =user share them with your own jobs alone; for a "
           "step in a job, the same as --exact", actions.set_exclusive, "*_EXCLUSIVE"),
    Option("-O --overcommit", "Let tasks share CPUs", switch("request.overcommit"), "*_OVERCOMMIT"),
    Option("-m --distribution=HOW", "Deal tasks to nodes by block, cyclic or plane=N; what follows a colon or a comma "
           "has no effect", actions.set_distribution, "SBATCH_DISTRIBUTION SLURM_DISTRIBUTION",
           choices=("block", "cyclic", "plane=")),
    Option("--spread-job", "Spread the tasks over as many nodes as possible", switch("request.spread"), "*_SPREAD_JOB"),
]

_TIMING = [
    Option("-t --time=TIME", "The time limit: minutes, M:SS, H:MM:SS or D-HH[:MM[:SS]]; 0 for none",
           store("request.time_limit_minutes", parse_minutes), "*_TIMELIMIT"),
    Option("--time-min=TIME", "The least time limit that will do", store("request.min_time_minutes", parse_minutes)),
    Option("-b --begin=WHEN", "Start no earlier than this, as in now+2hours, 16:00 or 2035-03-04",
           actions.set_moment("begin_at")),
    Option("--deadline=WHEN", "Give the job up if it can no longer end by then", actions.set_moment("deadline")),
    _expression("-d --dependency=LIST", "Wait for other jobs, as in afterok:7:8 or singleton", "request.dependency",
                dependencies.parse, "SLURM_DEPENDENCY"),
    Option("-H --hold", "Wait for scontrol release", switch("request.hold")),
    Option("--nice[=N]", "Lower the job's priority by N, or by 100",
           store("request.nice", or_else(100, actions.niceness))),
]

_RECORD = [
    Option("-J --job-name=NAME", "The name in listings", store("request.name", encode),
           "SBATCH_JOB_NAME SLURM_JOB_NAME"),
    Option("--comment=TEXT", "A note that is kept with the job", store("request.comment", encode)),
    _text("-A --account=NAME", "The account to charge the job to", "request.account", "*_ACCOUNT"),
    _text("-q --qos=NAME", "The quality of service, with its priority and limits", "request.qos", "*_QOS"),
    _text("--wckey=NAME", "The workload key to record", "request.wckey", "*_WCKEY"),
    Option("--mail-type=LIST", "Send mail on these events, as in END,FAIL or ALL", actions.add_mail_types,
           choices=actions.MAIL_TYPES),
    _text("--mail-user=ADDRESS", "Whom to send mail to", "request.mail_user"),
    _text("--notify=WEBHOOK", "Send its verdict to this webhook of the cluster's when it ends (Stoker's own)",
          "request.notify"),
    Option("--notify-on=always|failure", "Notify however the job ends, or only if it fails (Stoker's own)",
           store("request.notify_only_on_failure", lambda text: one_of("always", "failure")(text) == "failure"),
           choices=("always", "failure")),
    Option("-D --chdir=DIR", "The working directory", store("request.directory", encode),
           "SLURM_REMOTE_CWD SLURM_WORKING_DIR"),
    Option("--retain=PERIOD", "Keep the job's environment, TMPDIR and container for `stoker shell` this long after it "
           "ends, as in 30m or 2h (Stoker's own)", store("request.retain_seconds", parse_period)),
    Option("--retain-on=always|failure", "Retain the job however it ends, or only if it fails (Stoker's own)",
           store("request.retain_only_on_failure", lambda text: one_of("always", "failure")(text) == "failure"),
           choices=("always", "failure")),
    Option("--retain-allocation", "Keep the job's GPUs too while it is retained, and be charged for them "
           "(Stoker's own)", switch("request.retain_allocation")),
    Option("-Q --quiet", "Print only errors", switch("quiet")),
    Option("-v --verbose", "Say more about what is being done", count("verbosity"), "*_DEBUG"),
]

FOR_ALL = [*_RESOURCES, *_PLACEMENT, *_TIMING, *_RECORD]

FOR_SBATCH_AND_SRUN = [
    Option("--open-mode=append|truncate", "What to do with output files that exist",
           store("request.append", actions.appends), "*_OPEN_MODE", choices=("append", "truncate")),
    Option("--export=LIST", "Which variables to hand on: ALL, NONE, NIL, or [ALL,]NAME[=VALUE],...", store("export"),
           "SBATCH_EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV", choices=("ALL", "NONE", "NIL")),
    Option("--propagate[=LIST]", "Which resource limits to hand on: ALL, NONE, or names such as NOFILE,STACK",
           store("propagate", actions.limit_names), exit_status=1, choices=("ALL", "NONE", *actions.RESOURCE_LIMITS)),
    Option("--test-only", "Say when the job would start, and submit nothing", switch("test_only")),
]

FOR_SRUN_AND_SALLOC = [
    Option("-I --immediate[=SECONDS]", "Give up unless the resources are there within this time",
           store("immediate_seconds", or_else(1, parse_count)), "*_IMMEDIATE"),
    Option("--signal=SIGNAL[@SECONDS]", "Signal the tasks this long before the time limit, or 60 seconds",
           actions.set_step_warning, "*_SIGNAL"),
]

FOR_SBATCH = [
    Option("-o --output=FILE", "The log, by default slurm-%j.out; %j is the job's id, %x its name, %a an array index",
           store("request.output", actions.file_name), "SBATCH_OUTPUT"),
    Option("-e --error=FILE", "A separate log for stderr", store("request.error", actions.file_name), "SBATCH_ERROR"),
    Option("-i --input=FILE", "The script's stdin", store("request.input", actions.file_name), "SBATCH_INPUT"),
    _expression("-a --array=INDICES", "Run once for each index, as in 0-15, 1,3,5 or 0-90:10; a final %N runs N at "
                "a time", "request.array", actions.check_array, "SBATCH_ARRAY_INX"),
    Option("--signal=[B:]SIGNAL[@SECONDS]", "Signal the steps, or with B: the script, this long before the time "
           "limit, or 60 seconds", actions.set_warning, "SBATCH_SIGNAL"),
    Option("--requeue", "Let the job be requeued", switch("request.requeue"), "SBATCH_REQUEUE"),
    Option("--no-requeue", "Never requeue the job", switch("request.requeue", False), "SBATCH_NO_REQUEUE"),
    Option("--kill-on-invalid-dep=yes|no", "Cancel the job if its dependency can never be met",
           store("request.kill_on_invalid_dependency", actions.yes_or_no), choices=("yes", "no")),
    Option("--export-file=FILE", "Take the variables from this file or descriptor, each ended by a NUL",
           store("export_file")),
    Option("--get-user-env[=MODE]", "Start from the user's login variables", switch("login_environment"),
           "SBATCH_GET_USER_ENV"),
    Option("--wrap=COMMAND", "Run this shell command in place of a script", store("wrap")),
    Option("--parsable", "Print the job's id alone", switch("parsable")),
    Option("-W --wait", "Return when the job has ended, with its exit status", switch("wait"), "SBATCH_WAIT"),
]

FOR_SRUN = [
    Option("--jobid=JOB", "Run as a step of this job", actions.set_job, "SLURM_JOB_ID", complaint="", exit_status=1),
    Option("-o --output=FILE", "Write stdout to this file, or with %t to one for each task; a rank shows that task's "
           "alone", actions.set_step_output("output"), "SLURM_STDOUTMODE SRUN_OUTPUT"),
    Option("-e --error=FILE", "The same for stderr", actions.set_step_output("error"), "SLURM_STDERRMODE SRUN_ERROR"),
    Option("-i --input=FILE", "Read stdin from this file; or send it to all tasks, none, or one rank",
           actions.set_step_input, "SLURM_STDINMODE SRUN_INPUT"),
    Option("-l --label", "Start each line of output with its task's rank", switch("label"), "SLURM_LABELIO"),
    Option("-u --unbuffered", "Pass output on without waiting for the end of a line", switch("step.whole_lines", False),
           "SLURM_UNBUFFEREDIO"),
    Option("--pty", "Give the first task a terminal", switch("pty")),
    Option("--multi-prog", "Read each rank's command from the file that is named in place of a command",
           switch("multi_prog")),
    Option("--mpi=none|pmi2", "With pmi2, serve PMI-1 and PMI-2 to the tasks", store("step.pmi", actions.serves_pmi),
           "SLURM_MPI_TYPE", exit_status=1, choices=("none", "pmi2", "list")),
    Option("--cpu-bind --cpu_bind=HOW", "Which CPUs each task runs on, as in cores, map_cpu:0,2 or none",
           store("step.cpu_bind", as_typed(parse_cpu_bind)), "SLURM_CPU_BIND", complaint="", exit_status=1),
    Option("--exact", "Take only the CPUs that the tasks need, which -c implies", switch("step.exact"), "SLURM_EXACT"),
    Option("--whole", "Take all of the job's CPUs on each node, even with -c", switch("whole"), "SLURM_WHOLE"),
    Option("--overlap", "Share resources with the job's other steps", switch("step.overlap"), "SLURM_OVERLAP"),
    Option("--external-launcher", "For mpirun's daemons: share all that the job has on each node",
           switch("external_launcher"), "SLURM_EXTERNAL_LAUNCHER"),
    _number("-r --relative=N", "Start at this node of the job, counting from 0", "step.relative", least=0),
    Option("-K --kill-on-bad-exit[=0|1]", "End the step when any task fails",
           store("step.kill_on_bad_exit", or_else(True, lambda text: parse_count(text) > 0)), "SLURM_KILL_BAD_EXIT",
           NUMBER_COMPLAINT, exit_status=1),
    _number("-W --wait=SECONDS", "End the step this long after its first task has ended; 0 for never", "wait_seconds",
            "SLURM_WAIT", least=0),
    Option("-E --preserve-env", "Leave the job's SLURM_NNODES and SLURM_NTASKS as they are",
           switch("preserve_environment")),
    Option("--quit-on-interrupt", "End the step on the first Ctrl-C", switch("quit_on_interrupt")),
    Option("-X --disable-status", "Pass the first Ctrl-C on to the tasks", switch("disable_status"),
           "SLURM_DISABLE_STATUS"),
]

FOR_SALLOC = [
    Option("--no-shell", "Run nothing, and leave the allocation for srun --jobid", switch("no_shell")),
    Option("-K --kill-command[=SIGNAL]", "Signal the command if the job ends first, by default with TERM",
           store("kill_signal", actions.kill_signal), "SALLOC_KILL_CMD"),
    Option("--bell", "Ring the terminal's bell when the job starts", switch("bell"), "SALLOC_BELL"),
    Option("--no-bell", "Never ring the bell", switch("bell", False), "SALLOC_NO_BELL"),
]
# fmt: on
