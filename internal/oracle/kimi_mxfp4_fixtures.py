"""Write the tiny Kimi as AMD publishes it: Quark's MXFP4 MLPs and per-channel FP8 attention."""

import torch
from quark.torch import LLMTemplate, ModelQuantizer, kernel
from quark.torch.quantization.tensor_quantize import FakeQuantizeBase
from quark.torch.utils.pack import create_pack_method

import kimi_fixtures
import kimi_quantized
from kimi_quantized import Tensors

ATTENTION = "*self_attn*"
SKIPPED = ["*lm_head*", "*mlp.gate", "*mm_projector*", "*vision_tower*"]
RECIPE = LLMTemplate.get("kimi_k25").get_config(
    "mxfp4", layer_config={ATTENTION: "ptpc_fp8"}, exclude_layers=SKIPPED
)


def dequantize(layer: Tensors) -> torch.Tensor:
    weight, scale = layer["weight"], layer["weight_scale"]
    if weight.dtype == torch.float8_e4m3fn:
        return kernel.dequantize("fp8_e4m3", weight, scale, None, 0, -1, "per_channel")
    codes = create_pack_method("per_group", "fp4").unpack(weight, False)
    scale = scale.view(torch.float8_e8m0fnu).float()
    return kernel.dequantize("fp4", codes, scale, None, -1, 32, "per_group")


def round_input(layer: str, x: torch.Tensor) -> torch.Tensor:
    in_attention = ".self_attn." in layer
    rule = RECIPE.layer_quant_config[ATTENTION] if in_attention else RECIPE.global_quant_config
    quantizer = FakeQuantizeBase.get_fake_quantize(rule.input_tensors)
    # The FP8 rule scales along axis 1, which must be the tokens.
    return quantizer(x.reshape(1, -1, x.shape[-1])).reshape(x.shape)


def main() -> None:
    torch.set_num_threads(1)
    folder = kimi_quantized.start("kimi-mxfp4")
    source = kimi_fixtures.FOLDER
    ModelQuantizer(RECIPE).direct_quantize_checkpoint(str(source), str(folder), device="cpu")
    kimi_quantized.record(folder, dequantize, round_input)


if __name__ == "__main__":
    main()
