"""Compares estimates with the measured peaks of the models in this folder, and prints a Markdown table.

    python benchmarks/memory/run.py [--measure] [tuning] [held_out]

TFMEMLINT_TF1_PYTHON and TFMEMLINT_TF2_PYTHON name the training environments. Peaks are read from measured.json, which
`--measure` writes again. Exits 1 if a lower bound is above its measured peak.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from tfmemlint.memory.hardware import MIB
from tfmemlint.memory.traced.launch import Target, trace_step
from tfmemlint.memory.traced.walk import estimate_of

HERE = Path(__file__).parent
MEASURED = HERE / "measured.json"


def python_for(script):
    return os.environ["TFMEMLINT_TF1_PYTHON" if script.stem.startswith("tf1_") else "TFMEMLINT_TF2_PYTHON"]


def measure(script):
    output = subprocess.check_output([python_for(script), "-B", HERE / "measure.py", script], stderr=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1])


def built_estimate(script, run):
    shapes = [run["input_shape"]] if run["input_shape"] else []
    step = trace_step(Target.parse(f"{script}:build"), python=python_for(script), input_shapes=shapes)
    return estimate_of(step, script.stem, run["batch"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["tuning", "held_out"])
    parser.add_argument("--measure", action="store_true")
    options = parser.parse_args()
    measured = json.loads(MEASURED.read_text()) if MEASURED.exists() else {}
    errors, bound_holds = {}, True
    print("| Model | Batch | Measured, MiB | `--build` error | Lower bound / measured |\n|---|--:|--:|--:|--:|")
    for group in options.groups:
        for script in sorted((HERE / group).glob("*.py")):
            name = f"{group}/{script.stem}"
            if options.measure:
                measured[name] = measure(script)
                rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(measured[key])}" for key in sorted(measured))
                MEASURED.write_text(f"{{\n{rows}\n}}\n")
            batch, peak = measured[name]["batch"], min(measured[name]["peaks"])
            estimate = built_estimate(script, measured[name])
            error, bound = estimate.best(batch) / peak - 1, estimate.lower_bound(batch) / peak
            errors.setdefault(group, []).append(abs(error))
            bound_holds &= bound <= 1
            print(f"| {name} | {batch} | {peak / MIB:.0f} | {error:+.1%} | {bound:.2f} |", flush=True)
    errors["all"] = [error for group in errors.values() for error in group]
    print()
    for group, sizes in errors.items():
        close = sum(size <= 0.15 for size in sizes)
        print(f"{group}: median error {statistics.median(sizes):.1%}, {close} of {len(sizes)} within 15%")
    return 0 if bound_holds else 1


if __name__ == "__main__":
    sys.exit(main())
