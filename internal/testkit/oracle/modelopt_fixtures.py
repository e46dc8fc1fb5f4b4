"""Write the layers that NVIDIA ModelOpt quantizes: NVFP4, and static FP8 per tensor."""

import copy
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import LlamaConfig, LlamaForCausalLM

from fixture_files import write_expected
from quant_files import Tensors, module_tensors, read_quantization_config, write_case
from quant_values import activations, weights

# ModelOpt decorates a backward pass with torch.jit.script, which this torch lacks.
torch.jit.script = lambda function: function

import modelopt.torch.quantization as mtq  # noqa: E402
from modelopt.torch.export import export_hf_checkpoint  # noqa: E402
from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor  # noqa: E402

MODULE = "model.layers.0.mlp.down_proj"
BLOCK = 16


@dataclass
class Export:
    config: dict[str, Any]
    hf_quant_config: dict[str, Any]
    layer: Tensors
    input_quantizer: torch.nn.Module

    def write(self, case: str, expected: Tensors) -> None:
        folder = write_case(case, self.config, self.layer, expected)
        write_expected(folder / "hf_quant_config.json", self.hf_quant_config)


def export(source: torch.Tensor, recipe: dict[str, Any], input_peak: float) -> Export:
    """Quantize source as one projection of a tiny Llama: the exporter takes only whole models."""
    rows, columns = source.shape
    torch.manual_seed(0)
    config = LlamaConfig(
        architectures=["LlamaForCausalLM"],
        hidden_size=rows,
        intermediate_size=columns,
        num_attention_heads=1,
        num_hidden_layers=1,
        vocab_size=16,
    )
    model = LlamaForCausalLM(config).bfloat16()
    model.get_submodule(MODULE).weight.data = source.clone()

    def calibrate(model: torch.nn.Module) -> None:
        model(torch.arange(8)[None])
        model.get_submodule(MODULE)(torch.full((1, columns), input_peak, dtype=torch.bfloat16))

    mtq.quantize(model, recipe, calibrate)
    input_quantizer = copy.deepcopy(model.get_submodule(MODULE).input_quantizer)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        export_hf_checkpoint(model, export_dir=folder)
        return Export(
            read_quantization_config(folder),
            json.loads((folder / "hf_quant_config.json").read_text()),
            module_tensors(load_file(folder / "model.safetensors"), MODULE),
            input_quantizer,
        )


def read_nvfp4(layer: Tensors) -> torch.Tensor:
    """Return a layer's weight in F32."""
    rows, pairs = layer["weight"].shape
    return NVFP4QTensor(torch.Size([rows, 2 * pairs]), torch.float32, layer["weight"]).dequantize(
        scale=layer["weight_scale"], double_scale=layer["weight_scale_2"], block_sizes={-1: BLOCK}
    )


def round_nvfp4(x: torch.Tensor, input_scale: torch.Tensor) -> torch.Tensor:
    """Return x as a layer's product sees it.

    The input quantizer needs a GPU, so the weights' quantizer stands in. They differ only on blocks
    whose scale just underflows E4M3.
    """
    codes, scale, _ = NVFP4QTensor.quantize(x, BLOCK, weights_scaling_factor_2=input_scale)
    return codes.dequantize(scale=scale, double_scale=input_scale, block_sizes={-1: BLOCK})


def write_nvfp4(case: str) -> None:
    source, x = weights(case, peak=28), activations(case)
    exported = export(source, mtq.NVFP4_DEFAULT_CFG, input_peak=15.75)
    layer = exported.layer
    # x has no block on which round_nvfp4 differs from the input quantizer.
    weight, rounded = read_nvfp4(layer), round_nvfp4(x, layer["input_scale"])
    exported.write(case, {"weight": weight, "input": x, "rounded": rounded})


def write_fp8(case: str) -> None:
    source, x = weights(case), activations(case)
    # The input quantizer multiplies by 448/peak, which is not stored. This peak makes that a power
    # of two, so dividing by the stored scale gives the same values.
    exported = export(source, mtq.FP8_DEFAULT_CFG, input_peak=14)
    layer = exported.layer
    weight = FP8QTensor(source.shape, torch.float32, layer["weight"]).dequantize(
        scale=layer["weight_scale"]
    )
    exported.write(case, {"weight": weight, "input": x, "rounded": exported.input_quantizer(x)})


if __name__ == "__main__":
    write_nvfp4("modelopt-nvfp4")
    write_fp8("modelopt-fp8")
