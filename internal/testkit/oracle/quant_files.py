"""How one quantized linear layer and its expected values are written."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from fixture_files import empty_folder, write_config, write_tensors

Tensors = dict[str, torch.Tensor]


def read_quantization_config(folder: Path) -> dict[str, Any]:
    """Return the quantization config of a checkpoint that a maker wrote."""
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def write_case(case: str, config: dict[str, Any], layer: Tensors, expected: Tensors) -> Path:
    """Write a case's folder and return it. The keys of layer lack the module's name."""
    for name, tensor in expected.items():
        assert tensor.isfinite().all(), f"{case}: {name} is not finite"
    folder = empty_folder(f"quant/{case}")
    write_config(folder, {"quantization_config": config})
    write_tensors(folder, {f"layer.{name}": tensor.contiguous() for name, tensor in layer.items()})
    save_file(
        {name: tensor.contiguous() for name, tensor in expected.items()},
        folder / "expected.safetensors",
    )
    return folder


def module_tensors(tensors: Tensors, module: str) -> Tensors:
    """Return one module's tensors from a checkpoint, without the module's name."""
    prefix = f"{module}."
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def linear(weight: torch.Tensor) -> torch.nn.Linear:
    """Return a linear layer without bias that holds a copy of weight."""
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight = torch.nn.Parameter(weight.clone(), requires_grad=False)
    return layer
