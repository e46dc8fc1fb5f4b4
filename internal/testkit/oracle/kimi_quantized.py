"""Record what transformers computes from a quantized copy of the tiny Kimi."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

import kimi_fixtures
from fixture_files import empty_folder, write_expected, write_tensors
from greedy import first_clear_case
from linear_inputs import Edit, LinearInputs
from quant_files import Tensors
from random_weights import seeded
from routing import without_routing_ties
from target_fixtures import run_case, run_cases

# F32 copies of the quantized fixtures, which transformers can read without any maker's package.
DEQUANTIZED = Path(__file__).resolve().parent / ".dequantized"

ROUNDED_PROMPT_LENGTHS = (2, 2, 3, 3, 4, 4)
ROUNDED_NEW_TOKENS = 3
NOISE = 1e-6
NOISY_RUNS = 12
STABLE_WITHIN = 1e-4


def start(name: str) -> Path:
    """Return the named fixture's folder, holding only the model's generation settings."""
    folder = empty_folder(name)
    shutil.copy(kimi_fixtures.FOLDER / "generation_config.json", folder)
    return folder


def take_routed_experts(tensors: Tensors) -> Tensors:
    """Move the routed experts' weights out of tensors, and return them by layer name."""
    names = [name for name in tensors if ".mlp.experts." in name]
    return {name.removesuffix(".weight"): tensors.pop(name) for name in names}


def record(
    folder: Path, dequantize: Callable[[Tensors], torch.Tensor], round_input: Edit | None = None
) -> None:
    """Write expected.json, given the maker's code for a layer's weight and for its input."""
    tensors = kimi_fixtures.read_tensors(folder)
    layers = [n.removesuffix(".weight_scale") for n in tensors if n.endswith(".weight_scale")]
    weights = {layer: dequantize(_take_layer(tensors, layer)) for layer in layers}
    plain = DEQUANTIZED / folder.name
    plain.mkdir(parents=True, exist_ok=True)
    shutil.copy(folder / "generation_config.json", plain)
    write_tensors(plain, tensors | {f"{layer}.weight": w for layer, w in weights.items()})

    model = kimi_fixtures.load(plain)
    expected = {"cases": run_cases(folder.name, model)}
    if round_input is not None:
        # Engines absorb kv_b_proj into the query and the output, so its input is never rounded.
        rounded = {name: w for name, w in weights.items() if not name.endswith("kv_b_proj")}
        run = without_routing_ties(model, partial(_run_stable_case, model, rounded, round_input))
        vocabulary = model.config.text_config.vocab_size
        expected["rounded_cases"] = [
            first_clear_case(f"{folder.name}/rounded/{i}", length, vocabulary, run)
            for i, length in enumerate(ROUNDED_PROMPT_LENGTHS)
        ]
    write_expected(folder / "expected.json", expected)


def _take_layer(tensors: Tensors, layer: str) -> Tensors:
    names = [name for name in tensors if name.startswith(f"{layer}.")]
    return {name.removeprefix(f"{layer}."): tensors.pop(name) for name in names}


def _run_stable_case(
    model: PreTrainedModel, weights: Tensors, round_input: Edit, prompt: list[int]
) -> dict[str, Any] | None:
    """Run with rounded inputs, and refuse the prompt if float32 error could tip a rounding."""
    generator = seeded(f"noise/{prompt}")

    def round_noisy_input(layer: str, x: torch.Tensor) -> torch.Tensor:
        # A sum's error follows the size of its terms, so small values get the row's share too.
        size = x.abs() + x.abs().mean(-1, keepdim=True)
        return round_input(layer, x + NOISE * size * torch.randn(x.shape, generator=generator))

    def run(edit: Edit) -> dict[str, Any] | None:
        with LinearInputs(weights, edit):
            return run_case(model, prompt, ROUNDED_NEW_TOKENS)

    case = run(round_input)
    if case is None:
        return None
    stable = all(_agree(case, run(round_noisy_input)) for _ in range(NOISY_RUNS))
    return case if stable else None


def _agree(case: dict[str, Any], other: dict[str, Any] | None) -> bool:
    if other is None or other["tokens"] != case["tokens"]:
        return False
    pairs = (zip(case[key], other[key], strict=True) for key in ("logprobs", "last_logits"))
    return all(abs(a - b) <= STABLE_WITHIN for values in pairs for a, b in values)
