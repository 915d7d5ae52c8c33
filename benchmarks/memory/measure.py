"""Prints the peak memory of one real training step on the CPU, as JSON. Runs in the training environment.

    python benchmarks/memory/measure.py MODEL.py

The peak is the most that the step's own allocations held at once, plus the variables and the batch that it was given.
"""

import json
import os
import runpy
import sys
import tempfile
from pathlib import Path

# Only this allocator reports to the profiler. Without oneDNN, convolutions on the CPU take scratch that a GPU does not.
os.environ.update(TF_CPU_ALLOCATOR_USE_BFC="true", TF_ENABLE_ONEDNN_OPTS="1", CUDA_VISIBLE_DEVICES="-1")

import tensorflow as tf

TRACES = 3  # the order of ops, and so the peak, differs from one trace to the next


def variable_bytes(variables):
    return sum(tf.TensorShape(v.shape).num_elements() * tf.as_dtype(v.dtype).size for v in variables)


def keras_peaks(script):
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = script["build"]()
    batch = tuple(map(tf.constant, script["data"](script["BATCH_SIZE"])))
    model(batch[0][:1])
    for _ in range(TRACES):
        step = tf.function(lambda batch: model.train_step(batch))
        step(batch)
        with tempfile.TemporaryDirectory() as folder:
            with tf.profiler.experimental.Profile(folder):
                step(batch)
            peak = profile_peak(next(Path(folder).rglob("*.xplane.pb")))
        yield peak + variable_bytes([*model.weights, *model.optimizer.variables, *batch])


def profile_peak(path):
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    events = []
    for plane in xplane_pb2.XSpace.FromString(path.read_bytes()).planes:
        for line in plane.lines:
            for event in line.events:
                kind = plane.event_metadata[event.metadata_id].name
                if kind in ("MemoryAllocation", "MemoryDeallocation"):
                    stats = {
                        plane.stat_metadata[stat.metadata_id].name: getattr(stat, stat.WhichOneof("value"))
                        for stat in event.stats
                    }
                    time = line.timestamp_ns * 1000 + event.offset_ps
                    events.append((time, kind == "MemoryAllocation", stats["addr"], stats["requested_bytes"]))
    live, changes = {}, []
    for _, allocated, address, size in sorted(events):
        changes.append(live.setdefault(address, size) if allocated else -live.pop(address, 0))
    return highest_sum(changes)


def graph_peaks(script):
    train_op, feed = script["build"](), script["data"](script["BATCH_SIZE"])
    fed = sum(array.size * train_op.graph.get_tensor_by_name(name).dtype.size for name, array in feed.items())
    for _ in range(TRACES):
        with tf.Session(config=tf.ConfigProto(inter_op_parallelism_threads=1)) as session:
            session.run(tf.global_variables_initializer())
            session.run(train_op, feed)
            metadata = tf.RunMetadata()
            session.run(train_op, feed, tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), metadata)
        nodes = (node for device in metadata.step_stats.dev_stats for node in device.node_stats)
        records = [record for node in nodes for memory in node.memory for record in memory.allocation_records]
        records.sort(key=lambda record: record.alloc_micros)
        yield highest_sum(record.alloc_bytes for record in records) + variable_bytes(tf.global_variables()) + fed


def highest_sum(changes):
    now = peak = 0
    for change in changes:
        now += change
        peak = max(peak, now)
    return peak


if __name__ == "__main__":
    script = runpy.run_path(sys.argv[1])
    peaks = list(keras_peaks(script) if tf.executing_eagerly() else graph_peaks(script))
    result = {"batch": script["BATCH_SIZE"], "input_shape": script.get("INPUT_SHAPE"), "tensorflow": tf.__version__}
    print(json.dumps({**result, "peaks": peaks}))
