"""Reads the checkpoints of ddp's test sample with the safetensors library, by the manual's rules: check.py FOLDER..."""

import json
import sys
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import DTypeLike, NDArray

BLOCK = 4 << 20
TYPES: dict[str, DTypeLike] = {
    "I8": np.int8,
    "I16": np.int16,
    "I32": np.int32,
    "I64": np.int64,
    "U8": np.uint8,
    "U16": np.uint16,
    "U32": np.uint32,
    "U64": np.uint64,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "F64": np.float64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
}
ODD_NAMES = ["../../escape", "/rooted", "__metadata__", "float32[0:4]", 'a\0"\\\n<é>']


def expect(got: object, want: object) -> None:
    if got != want:
        sys.exit(f"got {got!r}, but want {want!r}")


def read(folder: Path) -> dict[str, NDArray[np.generic]]:
    manifest = json.loads((folder / "manifest.json").read_bytes())
    expect((manifest["format"], manifest["version"]), ("ccl-checkpoint", 1))
    shards = []
    for file in manifest["contents"]["files"]:
        data = (folder / file["name"]).read_bytes()
        expect([zlib.crc32(data[at : at + BLOCK]) for at in range(0, len(data), BLOCK)], file["crc32"])
        entries = safetensors.deserialize(data)  # numpy alone has no 8-bit floats
        shards.append({key: np.frombuffer(e["data"], TYPES[e["dtype"]]).reshape(e["shape"]) for key, e in entries})
    tensors = {}
    for tensor in manifest["contents"]["tensors"]:
        pieces = [shards[p["file"]].pop(p["key"]) for p in tensor["pieces"]]
        tensors[tensor["name"]] = np.concatenate(pieces) if pieces else np.empty(0)
    expect(any(shards), False)
    return tensors


def check(folder: Path) -> None:
    tensors = read(folder)
    expect(tensors.pop("empty").size, 0)
    for name in ODD_NAMES:
        expect(tensors.pop(name).tolist(), [0, 1])
    expect({t.dtype for t in tensors.values()}, {np.dtype(t) for t in TYPES.values()})
    for name, tensor in tensors.items():
        expect(tensor.dtype.name.replace("_", "").removesuffix("fn"), name)
        expect(tensor.astype(np.float64).tolist(), [i % 7 for i in range(11)])
    print(f"safetensors {safetensors.__version__} read {folder}")


for argument in sys.argv[1:]:
    check(Path(argument))
