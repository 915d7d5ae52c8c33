"""What `predict` on one row costs, against `predict_on_batch`. Run it with a Python that has TensorFlow 2, on Linux."""

import os
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

CALLS = 150


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main() -> None:
    layers = tf.keras.layers
    model = tf.keras.Sequential([tf.keras.Input((32,)), layers.Dense(64, activation="relu"), layers.Dense(4)])
    rows = np.random.default_rng(0).random((CALLS, 1, 32), dtype="float32")
    print(f"TensorFlow {tf.__version__}, {CALLS} calls on one row each")
    for name, call in (
        ("predict", lambda x: model.predict(x, verbose=0)),
        ("predict_on_batch", model.predict_on_batch),
    ):
        for row in rows[:20]:
            call(row)
        memory, start = resident_mib(), time.process_time()
        for row in rows:
            call(row)
        milliseconds = (time.process_time() - start) * 1000 / CALLS
        print(f"{name:17} {milliseconds:6.1f} ms of CPU a call, resident memory {resident_mib() - memory:+.1f} MiB")


if __name__ == "__main__":
    main()
