"""Write the tiny Kimi as AMD publishes it: Quark's MXFP4 MLPs and per-channel FP8 attention."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from quark.torch import LLMTemplate, ModelQuantizer
from quark.torch.quantization.tensor_quantize import FakeQuantizeBase

import kimi_fixtures
import kimi_quantized
from quark_fixtures import read_weight

ATTENTION = "*self_attn*"
SKIPPED = ["*lm_head*", "*mlp.gate", "*mm_projector*", "*vision_tower*"]


def quantize_checkpoint(source: Path, folder: Path) -> Any:
    """Write source's checkpoint to folder, with a copy of its other files; return the recipe."""
    model_type = json.loads((source / "config.json").read_text())["model_type"]
    recipe = LLMTemplate.get(model_type).get_config(
        "mxfp4", layer_config={ATTENTION: "ptpc_fp8"}, exclude_layers=SKIPPED
    )
    ModelQuantizer(recipe).direct_quantize_checkpoint(str(source), str(folder), device="cpu")
    return recipe


def round_input(recipe: Any, layer: str, x: torch.Tensor) -> torch.Tensor:
    in_attention = ".self_attn." in layer
    rule = recipe.layer_quant_config[ATTENTION] if in_attention else recipe.global_quant_config
    quantizer = FakeQuantizeBase.get_fake_quantize(rule.input_tensors)
    # The FP8 rule scales along axis 1, which must be the tokens.
    return quantizer(x.reshape(1, -1, x.shape[-1])).reshape(x.shape)


def main() -> None:
    torch.set_num_threads(1)
    folder = kimi_quantized.start("kimi-mxfp4")
    recipe = quantize_checkpoint(kimi_fixtures.FOLDER, folder)
    kimi_quantized.record(folder, read_weight, partial(round_input, recipe))


if __name__ == "__main__":
    main()
