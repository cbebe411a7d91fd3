"""`stoker train`."""

from dataclasses import replace

from stoker.client import Cluster
from stoker.training.origin import Origin
from stoker.training.submitting import prepare
from stoker_cli.admin.following import launch
from stoker_cli.admin.messages import note
from stoker_cli.admin.run_options import Asked, print_script, read_run, verbatim
from stoker_cli.admin.sweep import run_sweep
from stoker_cli.transfers import progress_bar
from stoker_protos.controller_pb2 import Submission

_SUMMARY = "Run a program in a snapshot of this folder, follow its log, and collect its results into runs/."


@verbatim
def train(words: list[str]) -> int:
    """Send this folder to the cluster and run a program in it."""
    asked = _with_flags_fixed(read_run(words, "stoker train", _SUMMARY))
    if asked.spec.tuning:
        return run_sweep(asked)
    if asked.dry_run:
        print_script(asked)
        return 0

    async def prepared(cluster: Cluster, origin: Origin) -> Submission:
        remarks: list[str] = []
        with progress_bar("sending") as progress:
            submission = await prepare(cluster, asked.spec, origin, progress, remarks.append)
        for remark in remarks:
            note(remark)
        return submission

    return launch(prepared, asked.detach, asked.parsable)


def _with_flags_fixed(asked: Asked) -> Asked:
    """A flag on the command line beats the file's range for it."""
    if not (tuning := asked.spec.tuning):
        return asked
    space = {name: dimension for name, dimension in tuning.space.items() if name not in asked.typed_flags}
    return replace(asked, spec=replace(asked.spec, tuning=replace(tuning, space=space) if space else None))
