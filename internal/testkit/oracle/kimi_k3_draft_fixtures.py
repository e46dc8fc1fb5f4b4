"""Record what existing tiny drafts propose, in their makers' code, for mlx-lm's tiny Kimi K3.

It needs what block_fixtures.py and eagle_mla_fixtures.py do.
"""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import Qwen3Config

import eagle_chain
import eagle_mla_fixtures
import kimi_eagle_fixtures
from block_makers import specforge_loop, zlab
from fixture_files import TESTDATA, write_expected
from greedy import first_clear_case
from kimi_k3_fixtures import FOLDER, VOCABULARY, Target

# isort: split
# block_makers has made this importable.
from specforge.modeling.draft.dspark import DSparkDraftModel

BLOCKS = {"trained-dflash": zlab.DFlashDraftModel, "trained-dspark": DSparkDraftModel}
PROMPT_LENGTH, ROUNDS = 35, 2


class Lender(Target):
    """Lends its tables to a draft."""

    def __init__(self, stream: str) -> None:
        super().__init__(FOLDER, stream)
        tensors = load_file(FOLDER / "model.safetensors")
        self.embedding = tensors["language_model.model.embed_tokens.weight"].float()
        self.lm_head = lambda x: x @ tensors["language_model.lm_head.weight"].float().T

    def get_input_embeddings(self) -> Any:
        return lambda ids: self.embedding[ids]


def eagle_case(target: Target) -> dict[str, Any]:
    config = kimi_eagle_fixtures.CONFIG
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "kimi-eagle31")  # whose name seeds the weights
        folder.mkdir()
        unroll = eagle_mla_fixtures.save(folder, config)
    boundaries = eagle_mla_fixtures.boundaries(config)

    def run(prompt: list[int]) -> dict[str, Any] | None:
        target.tied = False
        case = eagle_chain.run_case(target, boundaries, unroll, None, prompt)
        return None if target.tied else case

    return first_clear_case(FOLDER.name, PROMPT_LENGTH, VOCABULARY, run)


def load_block(name: str) -> torch.nn.Module:
    entry = json.loads((TESTDATA / "blocks" / "drafts.json").read_text())[name]
    stored = load_file(TESTDATA / "blocks" / "model.safetensors")
    draft = BLOCKS[name](Qwen3Config(**entry["config"], attn_implementation="sdpa"))
    draft.load_state_dict({tensor: stored[key] for tensor, key in entry["tensors"].items()})
    return draft.eval()


@torch.no_grad()
def block_case(target: Target, draft: torch.nn.Module, prompt: list[int]) -> dict[str, Any] | None:
    target.tied = False
    rounds = specforge_loop(target, draft)(prompt, ROUNDS)
    decoded = target.decode(prompt, 1 + sum(r.accepted + 1 for r in rounds))
    if decoded is None or not all(r.is_clear() for r in rounds):
        return None
    return {"prompt": prompt, "tokens": decoded[0], "rounds": [r.summary() for r in rounds]}


def main() -> None:
    torch.set_num_threads(1)
    expected = {}
    for stream in ("prefix", "attn_res"):
        target = Lender(stream)
        runs = {name: partial(block_case, target, load_block(name)) for name in BLOCKS}
        blocks = {n: first_clear_case(n, PROMPT_LENGTH, VOCABULARY, r) for n, r in runs.items()}
        expected[stream] = {"eagle": {"cases": [eagle_case(target)]}, "blocks": blocks}
    write_expected(FOLDER / "drafts.json", expected)


if __name__ == "__main__":
    main()
