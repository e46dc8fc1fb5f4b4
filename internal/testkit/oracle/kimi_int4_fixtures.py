"""Write the tiny Kimi as Moonshot publishes it: routed experts in compressed-tensors' INT4."""

from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme

import kimi_fixtures
import kimi_quantized
from ct_layer import CompressedLayer
from fixture_files import write_config, write_tensors
from quant_files import Tensors

FORMAT = "pack-quantized"

GROUP: dict[str, Any] = {
    "targets": ["Linear"],
    "input_activations": None,
    "output_activations": None,
    "weights": {
        "type": "int",
        "num_bits": 4,
        "symmetric": True,
        "strategy": "group",
        "group_size": 32,
        "dynamic": False,
        "observer": "minmax",
        "observer_kwargs": {},
        "actorder": None,
        "block_structure": None,
    },
}

QUANTIZATION = {
    "quant_method": "compressed-tensors",
    "quantization_status": "compressed",
    "format": FORMAT,
    "config_groups": {"group_0": GROUP},
    "kv_cache_scheme": None,
    # Like Kimi-K2.5's, this list misses the routers, the vision tower and the prefixed head.
    "ignore": [
        "lm_head",
        "re:.*self_attn.*",
        "re:.*shared_experts.*",
        r"re:.*mlp\.(gate|up|gate_up|down)_proj.*",
    ],
}

SCHEME = QuantizationScheme.model_validate(GROUP)
COMPRESSOR = BaseCompressor.get_value_from_registry(FORMAT)


def dequantize(layer: Tensors) -> torch.Tensor:
    # The product takes the scale's type.
    exact = layer | {"weight_scale": layer["weight_scale"].float()}
    return COMPRESSOR.decompress(exact, SCHEME)["weight"]


def main() -> None:
    torch.set_num_threads(1)
    folder = kimi_quantized.start("kimi-int4")
    tensors = kimi_fixtures.read_tensors(kimi_fixtures.FOLDER)
    for name, weight in kimi_quantized.take_routed_experts(tensors).items():
        layer = CompressedLayer(weight, SCHEME).tensors
        layer["weight_shape"] = layer["weight_shape"].int()  # The library writes I64.
        tensors |= {f"{name}.{part}": tensor for part, tensor in layer.items()}
    write_tensors(folder, tensors)
    text = kimi_fixtures.CONFIG["text_config"] | {"quantization_config": QUANTIZATION}
    write_config(folder, kimi_fixtures.CONFIG | {"text_config": text})
    kimi_quantized.record(folder, dequantize)


if __name__ == "__main__":
    main()
