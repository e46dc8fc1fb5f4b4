"""Record a block draft's greedy rounds, and store its files with those of the others."""

import json
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import PreTrainedModel

import greedy
from fixture_files import empty_folder, write_expected, write_tensors
from random_weights import cast_parameters


@dataclass
class Round:
    """A block's proposals, with the logits that each was chosen from."""

    proposed: list[int]
    logits: list[torch.Tensor]
    confidences: list[float] = field(default_factory=list)
    accepted: int = 0
    # The last candidate's lead over the next token, for a draft that keeps only the best few.
    margin: float = float("inf")

    def is_clear(self) -> bool:
        return self.margin > greedy.NEAR_TIE and not any(map(greedy.is_near_tie, self.logits))

    def summary(self) -> dict[str, Any]:
        """Stand for each row of logits by its largest value and its log-sum-exp."""
        return {
            "proposed": self.proposed,
            "accepted": self.accepted,
            "logits": [round(float(x), 5) for r in self.logits for x in (r.max(), r.logsumexp(0))],
            "confidences": [round(x, 5) for x in self.confidences],
        }


# Loop(prompt, count) returns the first rounds of greedy decoding.
Loop = Callable[[list[int], int], list[Round]]


def plain_loop(
    target: PreTrainedModel, propose: Callable[[torch.Tensor, tuple[torch.Tensor, ...]], Round]
) -> Loop:
    """Serve a maker without a loop. propose takes the text, and the target's states for it."""

    def loop(prompt: list[int], count: int) -> list[Round]:
        def best(tokens: list[int]) -> list[int]:
            return list(target(torch.tensor([tokens])).logits[0].argmax(-1).tolist())

        text, rounds = prompt + best(prompt)[-1:], []
        for _ in range(count):
            ids = torch.tensor([text])
            rounds.append(r := propose(ids, target(ids, output_hidden_states=True).hidden_states))
            wanted = best(text + r.proposed)[len(text) - 1 :]
            while r.accepted < len(r.proposed) and r.proposed[r.accepted] == wanted[r.accepted]:
                r.accepted += 1
            text += wanted[: r.accepted + 1]
        return rounds

    return loop


@torch.no_grad()
def run_case(
    target: PreTrainedModel, loop: Loop, count: int, prompt: list[int]
) -> dict[str, Any] | None:
    """Return None if the draft or the target meets a near tie."""
    rounds = loop(prompt, count)
    length = 1 + sum(r.accepted + 1 for r in rounds)
    tokens, _ = greedy.decode(target, prompt, length)
    if len(tokens) < length or not all(r.is_clear() for r in rounds):
        return None
    return {"prompt": prompt, "tokens": tokens, "rounds": [r.summary() for r in rounds]}


class Store:
    """Keeps each distinct tensor once, since most drafts differ only in a few."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.drafts: dict[str, dict[str, Any]] = {}

    def save(self, name: str, draft: PreTrainedModel) -> dict[str, Any]:
        """Round a draft to BF16, keep what its maker saves, and return its entry."""
        cast_parameters(draft, torch.bfloat16)
        with tempfile.TemporaryDirectory() as folder:
            draft.save_pretrained(folder)
            config = json.loads(Path(folder, "config.json").read_text())
            saved = {k: t.clone() for k, t in load_file(Path(folder, "model.safetensors")).items()}
        cast_parameters(draft, torch.float32)
        keys = {}
        for key, tensor in saved.items():
            keys[key] = f"{zlib.crc32(tensor.view(torch.uint8).numpy().tobytes()):08x}"
            assert torch.equal(self.tensors.setdefault(keys[key], tensor), tensor)
        self.drafts[name] = {"config": config, "tensors": keys}
        return self.drafts[name]

    def write(self, name: str) -> None:
        folder = empty_folder(name)
        write_tensors(folder, self.tensors)
        write_expected(folder / "drafts.json", self.drafts)
