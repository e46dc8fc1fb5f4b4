"""Write the tiny Kimi as NVIDIA publishes it: routed experts in ModelOpt's NVFP4."""

import json
from collections import defaultdict
from importlib.metadata import version
from typing import Any

import torch

import kimi_fixtures
import kimi_quantized
from fixture_files import write_config, write_tensors
from linear_inputs import LinearInputs
from modelopt_fixtures import BLOCK, NVFP4QTensor, read_nvfp4, round_nvfp4
from quant_files import Tensors
from random_weights import seeded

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


def quantize(weight: torch.Tensor) -> Tensors:
    """Quantize one weight alone, so that gate and up get different global scales."""
    packed, scale, scale_2 = NVFP4QTensor.quantize(weight, BLOCK)
    return {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": scale_2}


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

    # ModelOpt imports only after modelopt_fixtures has prepared torch for it.
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format

    config = quant_config()
    (folder / "hf_quant_config.json").write_text(json.dumps(config, indent=2) + "\n")
    embedded = convert_hf_quant_config_format(config)
    write_config(folder, kimi_fixtures.CONFIG | {"quantization_config": embedded})
    kimi_quantized.record(folder, read_nvfp4, lambda name, x: round_nvfp4(x, input_scales[name]))


if __name__ == "__main__":
    main()
