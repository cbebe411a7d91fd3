"""`stoker sweep`."""

from dataclasses import replace
from typing import Any

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.training.origin import Origin
from stoker.training.submitting import prepare
from stoker.tuning.plan import DEFAULT_TRIALS, Tuning, goal_of, split_flags
from stoker.tuning.starting import prepare_sweep
from stoker_cli.admin.following import launch
from stoker_cli.admin.messages import note
from stoker_cli.admin.run_options import Asked, own_option, print_script, read_run, verbatim
from stoker_cli.transfers import progress_bar
from stoker_protos.controller_pb2 import Submission

_SUMMARY = r"""Run a program many times in a snapshot of this folder, to find its best flags.

A flag varies if its value is A,B,C, uniform(LOW,HIGH[,STEP]), log(LOW,HIGH), int(LOW,HIGH[,STEP])
or logint(LOW,HIGH). Write \, for a comma that is part of a value."""
_OPTIONS = [
    own_option("--maximize=METRIC", "Look for the highest last value of this metric"),
    own_option("--minimize=METRIC", "Look for the lowest"),
    own_option("--trials=N", f"How many runs; by default {DEFAULT_TRIALS}, or the whole of a grid"),
    own_option("--parallel=N", "How many may be queued or running at once; by default 1"),
    own_option("--sampler=NAME", "auto, the default, spreads 20 trials and then learns; or tpe, random or grid"),
    own_option("--seed=N", "The sampler's; by default one is drawn, and shown"),
    own_option("--no-early-stopping", "Let every trial run to its end, however far behind it is"),
    own_option("--early-stopping", "Stop trials that fall behind, even if the job file says not to"),
]


@verbatim
def sweep(words: list[str]) -> int:
    """Search for a program's best flags, stopping poor trials early."""
    asked = read_run(words, "stoker sweep", _SUMMARY, _OPTIONS)
    typed, space = split_flags(asked.typed_flags)
    flags = {name: value for name, value in {**asked.spec.flags, **typed}.items() if name not in space}
    settings = _settings(asked)
    if filed := asked.spec.tuning:
        kept = {name: dimension for name, dimension in filed.space.items() if name not in typed}
        tuning = replace(filed, space=kept | space, **settings)
    else:
        tuning = Tuning(space=space, **settings)
    return run_sweep(replace(asked, spec=replace(asked.spec, flags=flags, tuning=tuning)))


def run_sweep(asked: Asked) -> int:
    tuning = asked.spec.tuning
    assert tuning
    if asked.dry_run:
        print_script(asked)
        note(tuning.describe())
        note(f"each trial is this script, with values for {' '.join(f'{n}={d}' for n, d in tuning.space.items())}")
        return 0

    async def prepared(cluster: Cluster, origin: Origin) -> Submission:
        remarks: list[str] = []
        with progress_bar("sending") as progress:
            run = await prepare(cluster, asked.spec, origin, progress, remarks.append)
        submission = await prepare_sweep(cluster, run, tuning, remarks.append)
        for remark in remarks:
            note(remark)
        return submission

    return launch(prepared, asked.detach, asked.parsable)


def _settings(asked: Asked) -> dict[str, Any]:
    """The fields of `Tuning` that the command line gives."""
    typed, settings = asked.extra, dict[str, Any]()
    if "--maximize" in typed or "--minimize" in typed or not asked.spec.tuning:
        settings["metric"], settings["maximize"] = goal_of(typed.get("--maximize"), typed.get("--minimize"))
    for name in ("trials", "parallel", "seed"):
        if (text := typed.get(f"--{name}")) is not None:
            if not text.isdecimal() or len(text) > 18:
                raise StokerError(f"--{name} takes a whole number, not {quoted(text)}")
            settings[name] = int(text)
    if "--sampler" in typed:
        settings["sampler"] = typed["--sampler"].lower()
    if "--early-stopping" in typed or "--no-early-stopping" in typed:
        settings["early_stopping"] = "--no-early-stopping" not in typed
    return settings
