"""Runs programs under TensorFlow 1.15 with four CPU devices in place of GPUs, and prints what each did as JSON."""

import contextlib
import json
import re
import runpy
import sys

import numpy as np
import tensorflow as tf
from tensorflow.python.client.session import BaseSession

GPUS = 4
real_device, real_open = tf.device, BaseSession.__init__
record = {}


def device(name):
    gpu = re.search(r"(?i)gpu:(\d+)", name)
    if gpu:
        record["devices"].append(int(gpu.group(1)))
    return real_device(f"/cpu:{gpu.group(1)}" if gpu else name)


def open_session(session, target="", graph=None, config=None):
    virtual = tf.ConfigProto()
    virtual.CopyFrom(config or tf.ConfigProto())
    options = virtual.gpu_options
    record["sessions"].append(
        {
            "growth": options.allow_growth,
            "fraction": options.per_process_gpu_memory_fraction,
            "visible": [int(gpu) for gpu in options.visible_device_list.split(",") if gpu] or list(range(GPUS)),
        }
    )
    virtual.ClearField("gpu_options")
    virtual.device_count["CPU"] = GPUS
    real_open(session, target, graph, virtual)


def run(path):
    record.clear()
    record.update(devices=[], sessions=[], error=None, results={})
    tf.keras.backend.clear_session()
    np.random.seed(0)
    sys.argv = [path]
    try:
        names = runpy.run_path(path, run_name="__main__")
    except tf.errors.OpError as error:
        return dict(record, error=error.message)
    results = {name: np.asarray(names[name]).tolist() for name in ("tower_losses", "scored", "score") if name in names}
    return dict(record, results=results, ops=len(tf.get_default_graph().get_operations()))


if __name__ == "__main__":
    tf.device, BaseSession.__init__ = device, open_session
    tf.config.experimental.list_physical_devices = lambda kind: [f"{kind}:{number}" for number in range(GPUS)]
    paths = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):
        records = [run(path) for path in paths]
    print(json.dumps(records))
