"""One trial of benchmarks/sweep.py: a NumPy network with one hidden layer, trained with momentum on MNIST digits."""

import argparse
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

import stoker

MOMENTUM = 0.9


def accuracies(digits: Mapping[str, np.ndarray], lr: float, units: int, batch: int, decay: float) -> Iterator[float]:
    """The validation accuracy after each epoch. The same flags always give the same curve."""
    images, labels, held_images, held_labels = (digits[name] for name in ("x", "y", "held_x", "held_y"))
    random = np.random.default_rng(0)
    first, second = (
        (random.standard_normal(shape) * (2 / shape[0]) ** 0.5).astype(np.float32)
        for shape in ((images.shape[1], units), (units, 10))
    )
    weights = [first, np.zeros(units, np.float32), second, np.zeros(10, np.float32)]
    speeds = [np.zeros_like(each) for each in weights]

    def forward(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hidden = np.maximum(inputs @ weights[0] + weights[1], 0)
        return hidden, hidden @ weights[2] + weights[3]

    while True:
        for chosen in np.array_split(random.permutation(len(images)), len(images) // batch):
            inputs = images[chosen]
            hidden, logits = forward(inputs)
            error = np.exp(logits - logits.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(chosen)), labels[chosen]] -= 1
            error /= len(chosen)
            back = (error @ weights[2].T) * (hidden > 0)
            slopes = [inputs.T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)]
            for each, speed, slope in zip(weights, speeds, slopes, strict=True):
                speed *= MOMENTUM
                speed -= lr * (slope + decay * each)
                each += speed
        yield float(np.mean(forward(held_images)[1].argmax(axis=1) == held_labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for kind, names in ((float, ("lr", "decay", "epoch_seconds")), (int, ("units", "batch", "epochs"))):
        for name in names:
            parser.add_argument(f"--{name}", type=kind, required=True)
    parser.add_argument("--tally", type=Path, required=True, help="This file gets a byte as each epoch begins.")
    flags = parser.parse_args()
    curve = accuracies(np.load("digits.npz"), flags.lr, flags.units, flags.batch, flags.decay)
    with flags.tally.open("ab", buffering=0) as tally:
        for epoch in range(1, flags.epochs + 1):
            tally.write(b".")
            ends_at = time.monotonic() + flags.epoch_seconds
            accuracy = next(curve)
            # It stands for the wait on a GPU. Without it a trial would be over before anyone could stop it.
            time.sleep(max(0, ends_at - time.monotonic()))
            stoker.log(step=epoch, val_accuracy=accuracy)


if __name__ == "__main__":
    main()
