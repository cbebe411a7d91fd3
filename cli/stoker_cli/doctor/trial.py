"""A task of `stoker doctor --train`. Its text is sent to any Python that a node has, so it imports nothing of Stoker's.

Its last line is `RESULT` and a JSON object, whose `outcome` is a key of stoker_cli.doctor.training.OUTCOMES.
"""

import json
import os
import time
from importlib import import_module

RESULT = "stoker-trial "
_STEPS, _WIDTH = 200, 256


def train(device: str) -> bool:
    """Fit a linear map, which any sound device does to well within a hundredth of the first error."""
    tf = import_module("tensorflow")
    # Otherwise it would fall back on the CPU in silence.
    tf.config.set_soft_device_placement(False)
    with tf.device(device):
        inputs = tf.random.stateless_normal([8 * _WIDTH, _WIDTH], seed=[1, 1])
        targets = inputs @ tf.random.stateless_normal([_WIDTH, _WIDTH], seed=[2, 2])
        weights, losses = tf.Variable(tf.zeros([_WIDTH, _WIDTH])), []
        for _ in range(_STEPS):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(inputs @ weights - targets))
            weights.assign_sub(0.05 * _WIDTH * tape.gradient(loss, weights))
            losses.append(float(loss))
    return losses[-1] < losses[0] / 100


def attempt() -> "tuple[str, str]":
    try:
        tf = import_module("tensorflow")
    except ModuleNotFoundError as error:
        return ("no tensorflow" if error.name == "tensorflow" else "failed"), str(error)
    if not tf.config.list_physical_devices("GPU"):
        return ("unseen" if tf.test.is_built_with_cuda() else "no cuda"), f"TensorFlow {tf.__version__}"
    started_at = time.monotonic()
    outcome = "trained" if train("/GPU:0") else "wrong"
    return outcome, f"TensorFlow {tf.__version__}, {time.monotonic() - started_at:.1f} s"


def main() -> None:
    try:
        outcome, note = attempt()
    except Exception as error:
        outcome, note = "failed", f"{type(error).__name__}: {error}"[:300]
    gpu = os.environ.get("SLURM_STEP_GPUS", "?")
    print(RESULT + json.dumps({"gpu": gpu, "outcome": outcome, "note": note}), flush=True)


if __name__ == "__main__":
    main()
