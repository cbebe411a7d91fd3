"""A sweep's script. It holds all that the sweep needs, so the controller's copy of it outlives any restart."""

import base64
import json
from dataclasses import asdict, replace

from stoker.errors import StokerError
from stoker.tuning.plan import Tuning
from stoker.tuning.space import Choice, Range
from stoker_protos.controller_pb2 import Submission

VERSION = 1

# The submitter's PYTHONPATH is for the trials, and must not reach the node's own Stoker.
_SCRIPT = """\
#!/bin/sh
exec "$STOKER_PYTHON" -E -P -m stoker.tuning <<'PLAN'
{plan}
PLAN
"""


def script_of(tuning: Tuning, trial: Submission) -> bytes:
    """`trial` is what all trials have in common. It must hold no variables, for those may be secrets."""
    document = {
        "version": VERSION,
        "tuning": asdict(replace(tuning, space=dict(tuning.space))),
        "trial": base64.b64encode(trial.SerializeToString()).decode(),
    }
    return _SCRIPT.format(plan=json.dumps(document, indent=2)).encode()


def read_plan(text: str) -> tuple[Tuning, Submission]:
    document = json.loads(text)
    if document["version"] > VERSION:
        raise StokerError("this sweep comes from a newer Stoker than this node's; upgrade the node")
    space = {
        name: Choice(tuple(fields["values"])) if "values" in fields else Range(**fields)
        for name, fields in document["tuning"]["space"].items()
    }
    return Tuning(**document["tuning"] | {"space": space}), Submission.FromString(base64.b64decode(document["trial"]))
