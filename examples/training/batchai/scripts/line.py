"""Fit a line to points with TensorFlow, as a job written for Batch AI would: all its paths are arguments."""

import argparse
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow reads this as it loads.

import tensorflow as tf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--model-dir", type=Path, required=True)
flags = parser.parse_args()

x = tf.linspace(-1.0, 1.0, 50)
y = 3 * x + 2
line = tf.Variable([0.0, 0.0])
with tf.summary.create_file_writer(str(flags.model_dir)).as_default():
    for step in range(flags.steps):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((line[0] * x + line[1] - y) ** 2)
        line.assign_sub(0.3 * tape.gradient(loss, line))
        tf.summary.scalar("loss", loss, step=step)

result = f"y = {line[0]:.2f} x + {line[1]:.2f}"
(flags.model_dir / "line.txt").write_text(result + "\n")
print(result)
