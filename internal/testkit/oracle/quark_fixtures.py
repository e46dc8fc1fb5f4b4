"""Write the layers that AMD Quark quantizes: MXFP4, and FP8 per channel."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from quark.torch import LLMTemplate, ModelQuantizer
from quark.torch.kernel import dequantize
from quark.torch.quantization.tensor_quantize import FakeQuantizeBase
from quark.torch.utils.pack import create_pack_method
from safetensors.torch import load_file

from fixture_files import write_config, write_tensors
from quant_files import Tensors, module_tensors, read_quantization_config, write_case
from quant_values import activations, weights


def quantize(case: str, scheme: str) -> tuple[dict[str, Any], Tensors, Tensors]:
    """Return the config, the layer, and the expected values other than the weight."""
    config = LLMTemplate.get("kimi_k25").get_config(scheme, exclude_layers=[])
    source, x = weights(case), activations(case)
    # Quark stores an MXFP4 scale of 2^-127 as 2^-126, which would double the smallest block.
    source[(source != 0) & (source.abs() < 2**-100)] = 0
    with tempfile.TemporaryDirectory() as before, tempfile.TemporaryDirectory() as after:
        write_config(Path(before), {"dtype": "bfloat16", "model_type": "kimi_k25"})
        write_tensors(Path(before), {"layer.weight": source})
        ModelQuantizer(config).direct_quantize_checkpoint(before, after, device="cpu")
        written = read_quantization_config(Path(after))
        layer = module_tensors(load_file(Path(after) / "model.safetensors"), "layer")

    # The quantizer's forward needs a GPU for MXFP4, and FP8 is per token only on [1, T, K].
    quantizer = FakeQuantizeBase.get_fake_quantize(config.global_quant_config.input_tensors)
    rounded = quantizer.fake_quantize(x[None].clone())[0]
    return written, layer, {"source": source, "input": x, "rounded": rounded}


def read_weight(layer: Tensors) -> torch.Tensor:
    """Return an MXFP4 or FP8 layer's weight in F32."""
    weight, scale = layer["weight"], layer["weight_scale"]
    if weight.dtype == torch.float8_e4m3fn:
        return dequantize("fp8_e4m3", weight, scale, None, 0, -1, "per_channel")
    codes = create_pack_method("per_group", "fp4").unpack(weight, False)
    scale = scale.view(torch.float8_e8m0fnu).float()
    return dequantize("fp4", codes, scale, None, -1, 32, "per_group")


def write_mxfp4(case: str) -> None:
    config, layer, expected = quantize(case, "mxfp4")
    expected["weight"] = read_weight(layer)
    write_case(case, config, layer, expected)


def write_fp8_channel(case: str) -> None:
    config, layer, expected = quantize(case, "ptpc_fp8")
    expected["weight"] = read_weight(layer)
    del expected["source"]  # Quark divides it in BF16, so F32 arithmetic gives other codes.
    write_case(case, config, layer, expected)


if __name__ == "__main__":
    write_mxfp4("quark-mxfp4")
    write_fp8_channel("quark-fp8-channel")
