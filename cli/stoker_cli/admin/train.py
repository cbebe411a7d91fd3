"""`stoker train`."""

from dataclasses import replace

from stoker.client import Cluster
from stoker.training.origin import Origin
from stoker.training.submitting import prepare
from stoker_cli.admin.following import launch
from stoker_cli.admin.messages import note
from stoker_cli.admin.run_options import print_script, read_run, verbatim
from stoker_cli.admin.sweep import run_sweep
from stoker_cli.transfers import progress_bar
from stoker_protos.controller_pb2 import Submission

_SUMMARY = "Run a program in a snapshot of this folder, follow its log, and collect its results into runs/."


@verbatim
def train(words: list[str]) -> int:
    """Send this folder to the cluster and run a program in it."""
    asked = read_run(words, "stoker train", _SUMMARY)
    # A flag on the command line beats the file's range for it.
    if tuning := asked.spec.tuning and asked.spec.tuning.without(asked.typed_flags):
        return run_sweep(replace(asked, spec=replace(asked.spec, tuning=tuning)))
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
