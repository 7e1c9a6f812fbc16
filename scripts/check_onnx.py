#!/usr/bin/env python3
"""Exports models from neap, and checks them with ONNX's checker and against ONNX Runtime.

From the repository's root, with numpy, onnx and onnxruntime:

    python3 scripts/check_onnx.py NEAP [--opset N] [--only LUA_PATTERN] [--verbose] SUITE [ARGUMENT...]

The suites are in scripts/onnx:

    models [--resnet DIR] [--gpt2 DIR]       the examples' networks, and the pretrained ones in these folders
    layers                                   the standard layers, and functions that write or take gradients
    rows [plain|gradients|dynamic] [DTYPE]   the op table; here a refusal is counted, and is no failure
"""
import argparse
import collections
import os
import re
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime

onnxruntime.set_default_logger_severity(4)

# ONNX does not say whether a NaN wins in MaxPool, and docs/onnx.md lists that.
KNOWN_DIFFERENCE = re.compile(r"max_pool.*nan")


def distance(expected, actual):
    """The largest difference, relative to the largest element if that is above 1."""
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        raise ValueError(f"expected {expected.dtype}{expected.shape}, got {actual.dtype}{actual.shape}")
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True) or np.isnan(actual[finite]).any():
        return np.inf
    return np.abs(expected[finite] - actual[finite]).max(initial=0) / np.abs(expected[finite]).max(initial=1)


def largest_distance(stem, calls):
    onnx.checker.check_model(stem + ".onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(stem + ".onnx", options)
    saved, largest = np.load(stem + ".npz"), 0
    for call in range(1, calls + 1):
        if f"{call}.y1" not in saved:  # neap refused these inputs
            continue
        outputs = session.run(None, {port.name: saved[f"{call}.{port.name}"] for port in session.get_inputs()})
        if f"{call}.y{len(outputs) + 1}" in saved:
            raise ValueError("the file has too few outputs")
        for number, output in enumerate(outputs, 1):
            largest = max(largest, distance(saved[f"{call}.y{number}"], output))
    return largest


def judge(stem, calls, tolerance, seconds):
    try:
        largest = largest_distance(stem, int(calls))
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as error:
        return "unsupported", str(error)  # a valid file, for which this runtime has no kernel
    except Exception as error:
        return "failed", str(error)
    finally:
        os.remove(stem + ".onnx")
    return "agreed" if largest <= float(tolerance) else "failed", f"differs by {largest:.1e}; exported in {seconds} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("neap")
    parser.add_argument("--opset", default="20")
    parser.add_argument("--only", default="")
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("suite", choices=["models", "layers", "rows"])
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    counts, is_sweep = collections.Counter(), given.suite == "rows"
    with tempfile.TemporaryDirectory() as folder:
        settings = dict(os.environ, NEAP_ONNX_CASES=folder, NEAP_ONNX_FILTER=given.only, NEAP_ONNX_OPSET=given.opset)
        lines = subprocess.run([given.neap, f"scripts/onnx/{given.suite}.lua", *given.arguments], env=settings,
                               stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
        for line in lines:
            verdict, name, *rest = line.split("\t")
            verdict, detail = judge(*rest) if verdict == "exported" else (verdict, rest[0])
            if verdict == "refused" and ("[neap]" in detail or not re.match(r"[^:]+:\d+: ", detail)):
                verdict = "failed"
            if verdict == "failed" and detail.startswith("differs") and KNOWN_DIFFERENCE.search(name):
                verdict = "known"
            counts[verdict] += 1
            if given.verbose or not is_sweep or verdict == "failed":
                print(f"{verdict:12}{name[:130]}: {' '.join(detail.split())[:260]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())))
    sys.exit(1 if not counts or counts["failed"] or counts["unsupported"] and not is_sweep else 0)


main()
