"""Write a layer in DeepSeek's block FP8, by the PyTorch reference of DeepSeek's TileKernels."""

import sys
from unittest.mock import MagicMock

from quant_files import write_case
from quant_values import activations, weights

# The package imports its GPU compiler, which the reference never calls.
for name in ("tilelang", "tilelang.contrib", "tilelang.utils.target"):
    sys.modules[name] = MagicMock(name=name)

from tile_kernels.torch import cast, cast_back  # noqa: E402

WEIGHT_BLOCK = (128, 128)
INPUT_BLOCK = (1, 128)
CONFIG = {
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "quant_method": "fp8",
    "weight_block_size": WEIGHT_BLOCK,
}


def write_fp8(case: str) -> None:
    codes, scale = cast(weights(case, rows=130), "e4m3", WEIGHT_BLOCK)
    x = activations(case)
    expected = {
        "weight": cast_back((codes, scale), "fp32", WEIGHT_BLOCK),
        "input": x,
        "rounded": cast_back(cast(x, "e4m3", INPUT_BLOCK), "fp32", INPUT_BLOCK),
    }
    write_case(case, CONFIG, {"weight": codes, "weight_scale_inv": scale}, expected)


if __name__ == "__main__":
    write_fp8("deepseek-fp8")
