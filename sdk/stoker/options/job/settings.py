"""What the options of sbatch, srun and salloc come to."""

from dataclasses import dataclass, field
from datetime import UTC, tzinfo

from stoker.options.command import Use
from stoker_protos.controller_pb2 import JobSelector
from stoker_protos.job_pb2 import JobRequest, StepSpec


@dataclass
class JobOptions:
    """`request` and `step` go to the controller. The rest is for the command to carry out."""

    # What times such as "now+1hour" and "16:00" are relative to.
    now: float = 0
    zone: tzinfo = UTC
    # The options that made this, from the weakest to the strongest.
    uses: list[Use] = field(default_factory=list)
    # What was changed to make the request consistent. Slurm prints these as warnings.
    warnings: list[str] = field(default_factory=list)

    # Its file names are as typed, except that "none" has become /dev/null.
    request: JobRequest = field(default_factory=JobRequest)
    # All but `terminal`, `programs` and the three files, which srun works out.
    step: StepSpec = field(default_factory=StepSpec)

    quiet: bool = False
    verbosity: int = 0
    test_only: bool = False
    # As typed; None if it was not given.
    export: str | None = None
    # The resource limits to hand on; None for all.
    propagate: frozenset[str] | None = None
    # Files of host names, to be read into `request.nodelist` and `request.exclude`.
    node_file: str = ""
    exclude_file: str = ""
    # Give up if the job or step has not started within this time.
    immediate_seconds: int | None = None

    # Already worked into `request` and `step`.
    use_min_nodes: bool = False
    whole: bool = False
    external_launcher: bool = False

    # sbatch
    wrap: str | None = None
    parsable: bool = False
    wait: bool = False
    # A path, or the number of an open descriptor: NAME=VALUE entries, each ended by a NUL.
    export_file: str = ""
    login_environment: bool = False
    # --snapshot named none, so one is to be taken and put in `request.snapshot`.
    take_snapshot: bool = False

    # srun
    job: JobSelector | None = None
    label: bool = False
    pty: bool = False
    multi_prog: bool = False
    preserve_environment: bool = False
    quit_on_interrupt: bool = False
    disable_status: bool = False
    # End the step this long after its first task has ended; 0 for never.
    wait_seconds: int = 0
    # Show this stream of one task only.
    output_rank: int | None = None
    error_rank: int | None = None

    # salloc
    no_shell: bool = False
    bell: bool | None = None
    # Sent to the command when the job ends before it does.
    kill_signal: int | None = None

    @property
    def step_variables(self) -> dict[str, str]:
        """What sbatch and salloc add to the job's environment, for its sruns to read."""
        return {"SLURM_GPU_BIND": self.step.gpu_bind} if self.step.gpu_bind else {}
