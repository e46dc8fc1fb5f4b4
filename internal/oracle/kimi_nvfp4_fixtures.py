"""Write the tiny Kimi as NVIDIA publishes it: routed experts in ModelOpt's NVFP4."""

import json
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from typing import Any

import torch

import kimi_fixtures
import kimi_quantized
from fixture_files import write_config, write_tensors
from kimi_quantized import Tensors
from linear_inputs import LinearInputs
from random_weights import seeded

torch.jit.script = lambda f: f

from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format  # noqa: E402
from modelopt.torch.quantization.qtensor import NVFP4QTensor  # noqa: E402

BLOCK = 16
CALIBRATION_TOKENS = 256


def quant_config() -> dict[str, Any]:
    """Return hf_quant_config.json. Like NVIDIA's, its list misses the routers."""
    layers = "language_model.model.layers"
    excluded = ["language_model.lm_head", f"{layers}.0*"]
    for i in range(1, kimi_fixtures.TEXT_CONFIG["num_hidden_layers"]):
        excluded += [f"{layers}.{i}.mlp.shared_experts*", f"{layers}.{i}.self_attn*"]
    return {
        "producer": {"name": "modelopt", "version": version("nvidia-modelopt")},
        "quantization": {
            "quant_algo": "NVFP4",
            "kv_cache_quant_algo": "FP8",
            "group_size": BLOCK,
            "exclude_modules": [*excluded, "mm_projector*", "vision_tower*"],
        },
    }


@torch.no_grad()
def calibrate(experts: Tensors) -> Tensors:
    """Return each layer's input scale, from its inputs in a run of the unquantized model."""
    seen: dict[str, list[torch.Tensor]] = defaultdict(list)

    def keep(layer: str, x: torch.Tensor) -> torch.Tensor:
        seen[layer].append(x)
        return x

    model = kimi_fixtures.load(kimi_fixtures.FOLDER)
    vocabulary = model.config.text_config.vocab_size
    tokens = torch.randint(vocabulary, (1, CALIBRATION_TOKENS), generator=seeded("calibration"))
    with LinearInputs(experts, keep):
        model(tokens)
    inputs = {layer: torch.cat(seen[layer.replace("up_proj", "gate_proj")]) for layer in experts}
    return {layer: NVFP4QTensor.get_weights_scaling_factor_2(x) for layer, x in inputs.items()}


def quantize(values: torch.Tensor, global_scale: torch.Tensor | None = None) -> Tensors:
    packed, scale, scale_2 = NVFP4QTensor.quantize(
        values, BLOCK, weights_scaling_factor_2=global_scale
    )
    return {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": scale_2}


def dequantize(layer: Tensors) -> torch.Tensor:
    rows, width = layer["weight"].shape
    packed = NVFP4QTensor(torch.Size([rows, 2 * width]), torch.float32, layer["weight"])
    return packed.dequantize(
        scale=layer["weight_scale"], double_scale=layer["weight_scale_2"], block_sizes={-1: BLOCK}
    )


def round_input(input_scales: Tensors, layer: str, x: torch.Tensor) -> torch.Tensor:
    # ModelOpt's fake quantizer needs a GPU. Its packer does the same rounding.
    return dequantize(quantize(x, input_scales[layer]))


def main() -> None:
    torch.set_num_threads(1)
    folder = kimi_quantized.start("kimi-nvfp4")
    tensors = kimi_fixtures.read_tensors(kimi_fixtures.FOLDER)
    experts = kimi_quantized.take_routed_experts(tensors)
    input_scales = calibrate(experts)
    for name, weight in experts.items():
        layer = quantize(weight) | {"input_scale": input_scales[name]}
        tensors |= {f"{name}.{part}": tensor for part, tensor in layer.items()}
    write_tensors(folder, tensors)

    config = quant_config()
    (folder / "hf_quant_config.json").write_text(json.dumps(config, indent=2) + "\n")
    embedded = convert_hf_quant_config_format(config)
    write_config(folder, kimi_fixtures.CONFIG | {"quantization_config": embedded})
    kimi_quantized.record(folder, dequantize, partial(round_input, input_scales))


if __name__ == "__main__":
    main()
