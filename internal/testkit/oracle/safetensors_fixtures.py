"""Write safetensors/testdata with the format's own Python packages.

Usage: python internal/testkit/oracle/safetensors_fixtures.py
Needs torch, safetensors and huggingface_hub.
"""

import json
import shutil
from pathlib import Path

import torch
from huggingface_hub import save_torch_state_dict
from safetensors import deserialize
from safetensors.torch import save_file

TESTDATA = Path(__file__).resolve().parents[3] / "safetensors" / "testdata"

# Every type that torch can hand to safetensors. It has no 6-bit floats.
DTYPES = """
    bool float4_e2m1fn_x2 uint8 int8 float8_e5m2 float8_e4m3fn float8_e8m0fnu
    float8_e4m3fnuz float8_e5m2fnuz int16 uint16 float16 bfloat16 int32 uint32
    float32 complex64 float64 int64 uint64
""".split()  # noqa: SIM905


def random_tensor(dtype: torch.dtype, rows: int, columns: int) -> torch.Tensor:
    limit = 2 if dtype == torch.bool else 256
    raw = torch.randint(limit, (rows, columns * dtype.itemsize), dtype=torch.uint8)
    return raw.view(dtype)


def write_single() -> None:
    """Write one file of every type, and what the reference reader finds in it."""
    tensors = {name: random_tensor(getattr(torch, name), 1, 3) for name in DTYPES}
    tensors["scalar"] = torch.tensor(1.5)
    tensors["empty"] = torch.zeros(2, 0)
    tensors['odd "\\/<&>\b\f\n\r\t\x01\x7f\u2028é😀'] = torch.tensor([1.0, -2.0])
    path = TESTDATA / "all_types.safetensors"
    # One key only: the reference writer's order of several is not fixed.
    save_file(tensors, path, metadata={"format": "pt"})
    rows = [
        json.dumps(
            {
                "name": name,
                "dtype": tensor["dtype"],
                "shape": tensor["shape"],
                "data": list(tensor["data"]),
            }
        )
        for name, tensor in sorted(deserialize(path.read_bytes()))
    ]
    (TESTDATA / "all_types.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")


def write_sharded() -> None:
    """Write three shards of at most 64 bytes, from tensors in order of name."""
    folder = TESTDATA / "sharded"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    tensors = {
        "a": random_tensor(torch.bfloat16, 2, 4),
        "b": random_tensor(torch.float32, 3, 4),
        "c": random_tensor(torch.uint8, 1, 5),
        "d": random_tensor(torch.int64, 2, 2),
        "e": random_tensor(torch.float16, 4, 4),
    }
    save_torch_state_dict(tensors, folder, max_shard_size=64)


def main() -> None:
    torch.manual_seed(0)
    TESTDATA.mkdir(exist_ok=True)
    write_single()
    write_sharded()


if __name__ == "__main__":
    main()
