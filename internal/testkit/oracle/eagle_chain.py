"""Record an EAGLE head's greedy chain, using its trainer's forward pass."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import PreTrainedModel

import target_fixtures
from fixture_files import TESTDATA, floats, write_expected
from greedy import first_clear_case, is_near_tie
from routing import without_routing_ties

PROMPT_LENGTHS = (6, 70)
CHAIN_LENGTH = 3
NORMED = 2**31 - 1  # The boundary after the final norm.

# Unroll(tokens [1, T], target states [1, T, 3H], steps) returns the last step's logits [T, V].
# At step s, row i takes token i + s at position i + s. It sees step 0's rows up to i and its own
# rows of later steps, which is exactly what a chain drafted from row i sees.
Unroll = Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]


def record(folder: Path, target_name: str, boundaries: list[int], unroll: Unroll) -> None:
    """Write expected.json for the head saved in folder."""
    target = target_fixtures.load(TESTDATA / target_name)
    write_expected(
        folder / "expected.json", chains(folder, target_name, target, boundaries, unroll)
    )


def chains(
    folder: Path, target_name: str, target: PreTrainedModel, boundaries: list[int], unroll: Unroll
) -> dict[str, Any]:
    """Return what the head saved in folder drafts for the target."""
    offsets = load_file(folder / "model.safetensors").get("d2t")
    run = without_routing_ties(target, partial(run_case, target, boundaries, unroll, offsets))
    vocabulary = target.config.get_text_config().vocab_size
    cases = [first_clear_case(folder.name, n, vocabulary, run) for n in PROMPT_LENGTHS]
    return {"target": target_name, "boundaries": boundaries, "cases": cases}


@torch.no_grad()
def run_case(
    target: PreTrainedModel,
    boundaries: list[int],
    unroll: Unroll,
    offsets: torch.Tensor | None,
    prompt: list[int],
) -> dict[str, Any] | None:
    last: list[torch.Tensor] = []  # hidden_states ends with this one's norm.
    norm = target.get_decoder().norm
    with norm.register_forward_pre_hook(lambda _module, inputs: last.append(inputs[0])):
        output = target(torch.tensor([prompt]), output_hidden_states=True)
    tapped = dict(enumerate([*output.hidden_states[:-1], *last]))
    tapped[NORMED] = output.hidden_states[-1]
    if is_near_tie(output.logits[0, -1]):
        return None
    next_token = int(output.logits[0, -1].argmax())
    states = torch.cat([tapped[b] for b in boundaries], dim=-1)

    proposed: list[int] = []
    rows = []
    for step in range(CHAIN_LENGTH):
        tokens = torch.tensor([[*prompt[1:], next_token, *proposed]])
        # Rows past the prompt only carry tokens: the row that is read never sees their states.
        padded = torch.nn.functional.pad(states, (0, 0, 0, step))
        row = unroll(tokens, padded, step + 1)[len(prompt) - 1]
        if is_near_tie(row):
            return None
        best = int(row.argmax())
        proposed.append(best if offsets is None else best + int(offsets[best]))
        rows.append(floats(row))
    if len(set(proposed)) < CHAIN_LENGTH:
        return None  # A repeated token would hide feeding back the wrong one.
    return {"prompt": prompt, "next": next_token, "proposed": proposed, "logits": rows}
