"""Checks that files move between neap and Python's safetensors and NumPy, in both directions, and that
those of torch.save load equal.

    python3 scripts/check_files.py [NEAP]     needs torch, numpy and safetensors; NEAP is build/neap by default

Python writes each file. neap loads it, prints what it got and saves it again. Python compares both with its own.
"""
import argparse
import collections
import datetime
import functools
import itertools
import json
import pathlib
import pickle
import random
import struct
import subprocess
import sys
import tempfile
import zipfile

import numpy as np
import safetensors
import safetensors.torch
import torch

NEAP = sys.argv[1] if len(sys.argv) > 1 else "build/neap"

ECHO = r"""
local neap = require "neap"
local value = neap.load(SOURCE)
for name, x in pairs(neap.is_tensor(value) and { [""] = value } or value) do
  local items = x:reshape(-1):tolist()
  for i, item in ipairs(items) do items[i] = (math.type(item) == "float" and "%a" or "%s"):format(item) end
  print(name, x.dtype, table.concat(x.shape, " "), table.concat(items, " "))
end
neap.save(value, TARGET)
"""

CHECKPOINT = r"""
local neap = require "neap"
neap.save({ epoch = 3, model = { weight = neap.arange(6):view(2, 3).T }, { neap.ones(1) } }, TARGET)
"""

DUMP = r"""
local neap = require "neap"
local function hex(bytes) return (bytes:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end)) end
local function dump(x)
  local parts = {}
  if neap.is_tensor(x) then
    local real = x:is_complex() and neap.view_as_real(x) or x
    for i, item in ipairs(real:reshape(-1):tolist()) do parts[i] = dump(item) end
    return ('["tensor","%s",[%s],[%s]]'):format(x.dtype, table.concat(x.shape, ","), table.concat(parts, ","))
  elseif type(x) == "table" then
    for key, item in pairs(x) do parts[#parts + 1] = ("%q:%s"):format(dump(key), dump(item)) end
    return "{" .. table.concat(parts, ",") .. "}"
  elseif math.type(x) == "float" then
    return x ~= x and '"nan"' or '"float ' .. hex((">d"):pack(x)) .. '"'
  end
  return type(x) == "string" and '"' .. hex(x) .. '"' or tostring(x)
end
print(dump(neap.load(SOURCE)))
"""

WIDER = {"uint16": "int32", "uint32": "int64", "uint64": "int64",
         "float8_e4m3fn": "float16", "float8_e5m2": "float16", "float8_e8m0fnu": "float32",
         "float8_e4m3fnuz": "float16", "float8_e5m2fnuz": "float16"}
NUMPY_DTYPES = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()


def run_neap(script, **paths):
    prelude = "".join(f"local {name} = [==[{path}]==] " for name, path in paths.items())
    return subprocess.run([NEAP, "-e", prelude + script], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def sample(dtype):
    """24 values that include the dtype's extremes."""
    values = np.arange(24) * 37 % 101
    if dtype == "bool":
        return values % 2 == 0
    values = values.astype(dtype)
    if values.dtype.kind == "f":
        limits = np.finfo(dtype)
        values[:7] = limits.min, limits.smallest_subnormal, np.inf, -np.inf, np.nan, -0.0, 0.1
    else:
        values[:2] = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)
    return values


def describe(x):
    """The dtype, the shape, and the values as text, in which NaN equals itself and -0.0 is not 0.0."""
    dtype = x.dtype.name if isinstance(x, np.ndarray) else str(x.dtype).removeprefix("torch.")
    return dtype, list(x.shape), [repr(item) for item in x.reshape(-1).tolist()]


def parse_line(line):
    name, dtype, shape, items = line.split("\t")
    read = float.fromhex if "float" in dtype else json.loads
    return name, (dtype, [int(size) for size in shape.split()], [repr(read(item)) for item in items.split()])


def check(source, arrays, read):
    target = source.with_stem("from_neap")
    expected = {name: (WIDER.get(dtype, dtype), *rest) for name, x in arrays.items() for dtype, *rest in [describe(x)]}
    loaded = dict(map(parse_line, run_neap(ECHO, SOURCE=source, TARGET=target).splitlines()))
    saved = {name: describe(x) for name, x in read(target).items()}
    for direction, found in ("loaded", loaded), ("saved", saved):
        wrong = [name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name)]
        if wrong:
            sys.exit(f"FAIL  {source.name}: neap {direction} these wrongly: {sorted(wrong)}")
    return len(arrays)


def numpy_arrays():
    arrays = {"é/scalar": np.array(2.5), "empty": np.zeros((0, 3), "float32")}
    for dtype in NUMPY_DTYPES:
        for order in "CF":
            for endian in "<>":
                values = sample(dtype).reshape(2, 3, 4)
                arrays[f"{dtype}{endian}{order}"] = values.astype(values.dtype.newbyteorder(endian), order)
    return arrays


def check_npy(folder):
    count = 0
    for i, array in enumerate(numpy_arrays().values()):
        with open(folder / "x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=(1 + i % 3, 0))
        count += check(folder / "x.npy", {"": array}, lambda path: {"": np.load(path)})
    return count


def check_npz(folder):
    count = 0
    for save in np.savez, np.savez_compressed:
        for arrays in numpy_arrays(), {}:
            save(folder / "x.npz", **arrays)
            count += check(folder / "x.npz", arrays, np.load)
    return count


def sample_tensors():
    tensors = {dtype: torch.from_numpy(sample(dtype)).view(2, 3, 4) for dtype in NUMPY_DTYPES}
    tensors |= {"bfloat16": tensors["float32"].bfloat16(), "é.scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
    for dtype in filter(lambda name: name.startswith("float8"), WIDER):
        tensors[dtype] = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype))
    return tensors


def check_safetensors(folder):
    tensors = {name: x for name, x in sample_tensors().items() if "fnuz" not in name}
    safetensors.torch.save_file(tensors, folder / "x.safetensors", metadata={"by": "Python"})
    return check(folder / "x.safetensors", tensors, safetensors.torch.load_file)


def check_checkpoint(folder):
    path = folder / "run.safetensors"
    run_neap(CHECKPOINT, TARGET=path)
    tensors = safetensors.torch.load_file(path)
    assert {name: x.tolist() for name, x in tensors.items()} == {"model.weight": [[0, 3], [1, 4], [2, 5]], "1.1": [1]}
    with safetensors.safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["neap.tree"])[2:4] == ["epoch", 3]
    return len(tensors)


def plain(x):
    """What neap should make of a value, as DUMP writes it."""
    if isinstance(x, (np.generic, np.ndarray)) and x.dtype.kind in "US":
        return plain(x.tolist())
    if isinstance(x, (complex, np.complexfloating)):
        x = np.array(x)
    if isinstance(x, (torch.Tensor, np.ndarray)):
        if isinstance(x, torch.Tensor) and x.is_complex():
            x = x.to(torch.promote_types(x.dtype, torch.complex64))
        dtype, shape, _ = describe(x)
        items = x.reshape(-1).tolist()
        if "complex" in dtype:
            items = [part for item in items for part in (item.real, item.imag)]
        return ["tensor", WIDER.get(dtype, dtype), shape, [plain(item) for item in items]]
    if isinstance(x, np.generic):
        x = x.item()
    if isinstance(x, (set, frozenset)):
        x = dict.fromkeys(x, True)
    if isinstance(x, (list, tuple, collections.deque)):
        x = dict(enumerate(x, 1))
    if isinstance(x, dict):
        return {json.dumps(plain(key)): plain(item) for key, item in x.items()}
    if x is None or isinstance(x, bool):
        return bool(x)
    if isinstance(x, float):
        return "nan" if x != x else "float " + struct.pack(">d", x).hex()
    if isinstance(x, int) and -2**63 <= x < 2**63:
        return x
    return (x if isinstance(x, (bytes, bytearray)) else str(x).removeprefix("torch.").encode()).hex()


def loads_equal(path, value):
    found, expected = json.loads(run_neap(DUMP, SOURCE=path)), plain(value)
    wrong = [key for key in expected.keys() | found.keys() if expected.get(key) != found.get(key)]
    if wrong:
        sys.exit(f"FAIL  {path.name}: neap loaded these wrongly: {sorted(wrong)}")
    return len(expected)


def training_run():
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    model.to(memory_format=torch.channels_last).extra = torch.nn.Buffer(torch.ones(2))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 2, 3, 3)).square().sum().backward()
    optimizer.step()
    kinds = torch.optim.lr_scheduler
    schedules = [kinds.MultiStepLR(optimizer, [2, 5, 5]), kinds.OneCycleLR(optimizer, 0.1, 10),
                 kinds.CyclicLR(optimizer, 0.1, 1), kinds.LambdaLR(optimizer, lambda step: 1),
                 kinds.CosineAnnealingLR(optimizer, 5)]
    schedules += [kinds.SequentialLR(optimizer, schedules[-2:], [3]), kinds.ReduceLROnPlateau(optimizer)]
    return model, optimizer, schedules


def torch_values():
    model, optimizer, schedules = training_run()
    grid, waves = torch.arange(24.0).view(2, 3, 4), torch.randn(2, 3, dtype=torch.complex64)
    noted = torch.nn.Parameter(torch.ones(2))
    noted.note = argparse.Namespace(scale=torch.ones(3).double())
    values = sample_tensors() | {f"numpy {name}": x for name, x in numpy_arrays().items()}
    values |= {f"scalars {dtype}": list(sample(dtype)[:8]) for dtype in NUMPY_DTYPES}
    return values | {
        "model": model.state_dict(), "parameters": [*model.parameters(), noted], "optimizer": optimizer.state_dict(),
        "schedules": [schedule.state_dict() for schedule in schedules], "scaler": torch.GradScaler("cpu").state_dict(),
        "views": [grid, grid[1], grid[:, 1:, ::2].mT, grid[0, 0].expand(3, 4), grid.unfold(2, 2, 1),
                  grid[1, 2, 3], grid[2:]],
        "complex": [waves, waves.conj(), waves.conj().T[1], waves.cdouble(), waves.chalf(),
                    waves.clone().conj().imag, 1 + 2j],
        "random": [torch.get_rng_state(), np.random.get_state(), random.getstate(),
                   np.random.default_rng(1).bit_generator.state],
        "numbers": [0, -1, 255, 256, 65536, -2**31, 2**31, 2**63 - 1, -2**63, 2**63, -2**63 - 1,
                    -10**40, 0.1, -0.0, np.inf],
        "text": ["", "é€😀\0", "x" * 70000, b"", bytes(range(256)), bytearray(b"\xff"), bytearray(),
                 torch.__version__],
        "containers": [None, True, {}, [], (), {1, "a"}, frozenset([2]), {0: None, 1.5: 1, True: 2},
                       [*range(3000)]],
        "collections": [collections.Counter("aab"), collections.defaultdict(list, a=[1]),
                        collections.deque([1, 2], 5)],
        "torch": [grid.shape, torch.bfloat16, torch.uint16, torch.device("cpu"), torch.device("cuda", 1),
                  np.dtype("f4")],
        "numpy": [np.uint64(2**64 - 1), np.complex64(1j), np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
                  np.arange(9)[::2], np.array([["é", "bc"], ["", "d"]]).T,
                  np.str_("é"), np.str_(""), np.bytes_(b"a")],
    }


def check_torch(folder):
    values, count = torch_values(), 0
    for is_zip, protocol in itertools.product([True, False], [2, 3, 4, 5]):
        path = folder / f"modèle {protocol}.{'pt' if is_zip else 'PTH.tar'}"
        torch.save(values, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
        count += loads_equal(path, values)
    with (zipfile.ZipFile(folder / "modèle 2.pt") as old,
          zipfile.ZipFile(folder / "again.bin", "w", zipfile.ZIP_DEFLATED) as new):
        for name in reversed(old.namelist()):
            with new.open("outer/" + name, "w", force_zip64=True) as member:
                member.write(old.read(name))
    torch.serialization.set_crc32_options(False)
    torch.save(values, folder / "no checksums")
    torch.serialization.set_crc32_options(True)
    return count + loads_equal(folder / "again.bin", values) + loads_equal(folder / "no checksums", values)


def check_remedies(folder):
    """Each refusal names the object, and its line of Python gives a file that loads."""
    model, optimizer, schedules = training_run()
    path, weights = folder / "refused.ckpt", model.state_dict()
    cases = [(model, "Sequential"), ({"model": model}, "Sequential"), ({"optimizer": optimizer}, "AdamW")]
    cases += [({"model": weights, "runs": [{7: x}]}, name) for x, name in [
        (argparse.Namespace(rate=0.1, name="a"), "argparse.Namespace"), (schedules[0], "MultiStepLR"),
        (pathlib.PurePosixPath("a"), "PurePosixPath"), (datetime.date.today(), "datetime.date"),
        (torch.nn.ReLU, "ReLU"), (torch.eye(2).to_sparse(), "sparse"),
        (torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8), "quantized"),
        (np.array([None, 1]), "dtype O8"), (schedules[1].step, "attribute step"), (range(3), "range"),
    ]]
    writers = [(functools.partial(torch.save, value, path, _use_new_zipfile_serialization=is_zip), name)
               for value, name in cases for is_zip in (True, False)]
    writers += [(lambda: torch.jit.save(torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)), path), "TorchScript"),
                (lambda: path.write_bytes(pickle.dumps(weights)), "torch.save did not write")]
    for write, name in writers:
        write()
        message = run_neap('print(pcall(require("neap").load, SOURCE))', SOURCE=path)
        assert name in message and "in Python: " in message, message
        line = message.partition("in Python: ")[2].replace("plain.pt", str(folder / "plain.pt"))
        exec(line, {"torch": torch, "pickle": pickle, "path": path})
        loads_equal(folder / "plain.pt", torch.load(folder / "plain.pt", weights_only=False))
    torch.save([value for value, _ in cases], path)
    recipe = (pathlib.Path(__file__).parent.parent / "docs/files.md").read_text().split("```python")[1].split("```")[0]
    names = {"torch": torch, "numpy": np, "argparse": argparse, "path": path}
    exec(recipe.replace("plain.pt", str(folder / "plain.pt")), names)
    return len(writers) + loads_equal(folder / "plain.pt", torch.load(folder / "plain.pt", weights_only=False))


with tempfile.TemporaryDirectory() as scratch:
    for test in check_npy, check_npz, check_safetensors, check_checkpoint, check_torch, check_remedies:
        print(f"ok    {test.__name__.removeprefix('check_')} ({test(pathlib.Path(scratch))})")
print(f"with safetensors {safetensors.__version__}, NumPy {np.__version__} and PyTorch {torch.__version__}")
