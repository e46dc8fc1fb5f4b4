"""Record a long run of the tiny Kimi-Linear, with decays that overflow a careless kernel."""

import base64
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from transformers import PreTrainedModel
from transformers.models.kimi_linear import modeling_kimi_linear

import kimi_linear_fixtures
from fixture_files import floats, write_expected
from greedy import Case, first_clear_case
from random_weights import seeded
from routing import without_routing_ties
from target_fixtures import run_case

SEED = "kimi-linear/strong-decay"
BLOCK, BLOCKS = 50, 40  # Of the prompt. Whole random prompts would all have a tie in routing.
CHUNK = 64  # That of the chunked form.

# A_log, and the range of dt_bias, for each head. The first head barely decays, so that errors
# can pile up. In the last, the exp inside softplus overflows too.
HEADS = ((-7.0, -3.0, 1.0), (1.0, -4.0, 4.0), (3.0, -6.0, 25.0), (5.5, -8.0, 120.0))


@torch.no_grad()
def strengthen_decays(model: PreTrainedModel) -> dict[str, list[float]]:
    """Edit the model, and return the new values under their published names."""
    rates, low, high = torch.tensor(HEADS).T[:, :, None]
    edits = {}
    for name, parameter in model.named_parameters():
        if name.endswith(".A_log"):
            values = rates
        elif name.endswith(".dt_bias"):
            noise = torch.rand(parameter.shape, generator=seeded(f"{SEED}/{name}"))
            values = (low + (high - low) * noise.view(len(HEADS), -1)).round(decimals=2)
        else:
            continue
        parameter.copy_(values.view_as(parameter))
        edits[name.replace(".forget_gate.", ".")] = floats(values.flatten())
    return edits


def recurrent_form(*inputs: torch.Tensor, g: torch.Tensor, **options: Any) -> Any:
    """Stand in for the chunked form, after checking that its exp(-G) would overflow."""
    if not (-g[:, :CHUNK].sum(dim=1)).exp().isinf().any():
        raise RuntimeError("the decay is too weak")
    return modeling_kimi_linear.recurrent_kimi_delta_attention(*inputs, g=g, **options)


def extend(
    model: PreTrainedModel, prompt: list[int], run: Callable[[list[int]], Case | None]
) -> Case:
    """Add a block of tokens, each of which fits a byte, such that run accepts the whole."""
    clear = without_routing_ties(model, lambda block: run(prompt + block))
    return first_clear_case(f"{SEED}/{len(prompt)}", BLOCK, 256, clear)


@torch.no_grad()
def long_case(model: PreTrainedModel) -> dict[str, Any]:
    def prefill(prompt: list[int]) -> list[int]:
        model(torch.tensor([prompt]))
        return prompt

    prompt: list[int] = []
    for _ in range(BLOCKS - 1):
        prompt = extend(model, prompt, prefill)
    return extend(model, prompt, lambda whole: run_case(model, whole))


def main() -> None:
    torch.set_num_threads(1)
    model = kimi_linear_fixtures.load(kimi_linear_fixtures.FOLDER)
    edits = strengthen_decays(model)
    with mock.patch.object(modeling_kimi_linear, "chunk_kimi_delta_attention", recurrent_form):
        case = long_case(model)
    prompt = base64.b64encode(bytes(case.pop("prompt"))).decode()
    expected = {"tensors": edits, "prompt_bytes": prompt} | case
    write_expected(kimi_linear_fixtures.FOLDER / "strong-decay.json", expected)


if __name__ == "__main__":
    main()
