"""Greedy decoding that records only the choices which rounding cannot change."""

from collections.abc import Callable, Container
from typing import TypeVar

import torch
from transformers import GenerationConfig, PreTrainedModel

from random_weights import seeded

NEAR_TIE = 2e-3

Case = TypeVar("Case")


def is_near_tie(logits: torch.Tensor) -> bool:
    """Report whether another implementation could fairly pick a different token from this row."""
    best, second = logits.topk(2).values.tolist()
    return best - second <= NEAR_TIE


@torch.no_grad()
def decode(
    model: PreTrainedModel,
    prompt: list[int],
    limit: int,
    end_tokens: Container[int] = (),
    **images: torch.Tensor,
) -> tuple[list[int], torch.Tensor]:
    """Return greedy tokens and their log-probabilities.

    Decoding stops at the limit, after an end token or before a near tie.
    """
    # The checkpoint's own settings would stop at its end tokens, and may add penalties.
    model.generation_config = GenerationConfig()
    ids = torch.tensor([prompt])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=limit,
        output_logits=True,
        return_dict_in_generate=True,
        **images,
    )
    tokens, logprobs = [], []
    for token, (row,) in zip(output.sequences[0, len(prompt) :], output.logits, strict=True):
        if is_near_tie(row):
            break
        tokens.append(int(token))
        logprobs.append(float(row.log_softmax(-1)[token]))
        if tokens[-1] in end_tokens:
            break
    return tokens, torch.tensor(logprobs)


def first_clear_case(
    seed: str, length: int, vocabulary: int, run: Callable[[list[int]], Case | None]
) -> Case:
    """Try random prompts until run accepts one by returning its case."""
    generator = seeded(f"{seed}/prompt/{length}")
    for _ in range(50):
        case = run(torch.randint(vocabulary, (length,), generator=generator).tolist())
        if case is not None:
            return case
    raise RuntimeError(f"{seed}: no usable prompt of {length} tokens")
