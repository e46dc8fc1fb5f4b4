"""Train an MTP layer for the tiny DeepSeek-V3, and record the rounds that it drafts."""

import json
from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import PreTrainedModel
from transformers.modeling_layers import MtpModel

import target_fixtures
from eagle_chain import CHAIN_LENGTH, PROMPT_LENGTHS
from fixture_files import (
    TESTDATA,
    empty_folder,
    floats,
    write_config,
    write_expected,
    write_tensors,
)
from greedy import first_clear_case, is_near_tie
from random_weights import randomize, seeded
from routing import without_routing_ties

NAME, TARGET = "deepseek-mtp", "deepseek"
ROUNDS = 12
TEXTS, TEXT_LENGTH, STEPS, BATCH = 512, 48, 700, 8


def advance(mtp: MtpModel, tokens: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
    """Return each row's output, after the layer's last norm."""
    positions = torch.arange(tokens.shape[1])[None]
    return mtp.forward_layer(0, states, positions, None, input_ids=tokens)


def final_states(target: PreTrainedModel, tokens: torch.Tensor) -> torch.Tensor:
    return target.get_decoder()(tokens).last_hidden_state


@torch.no_grad()
def write_texts(target: PreTrainedModel) -> torch.Tensor:
    """Return random beginnings that the target has continued greedily."""
    texts = torch.randint(target.config.vocab_size, (TEXTS, 8), generator=seeded(NAME))
    return target.generate(
        texts,
        attention_mask=torch.ones_like(texts),
        do_sample=False,
        max_length=TEXT_LENGTH,
        eos_token_id=None,
    )


def train(mtp: MtpModel, target: PreTrainedModel) -> None:
    """Fit the target's distributions, from its own states and from the layer's."""
    texts = write_texts(target)
    with torch.no_grad():
        states = torch.cat([final_states(target, part) for part in texts.split(64)])
    optimizer = torch.optim.Adam(mtp.layers.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for batch in torch.randint(TEXTS, (STEPS, BATCH), generator=seeded(f"{NAME}/batches")):
        outputs, losses = states[batch], []
        for step in (1, 2):
            outputs = advance(mtp, texts[batch, step:], outputs[:, :-1])
            wanted = target.lm_head(states[batch, step:]).softmax(-1)
            losses.append(-(wanted * mtp.shared_head(outputs).log_softmax(-1)).sum(-1).mean())
        optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        optimizer.step()
        schedule.step()


def unstacked(name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """Split a stack of experts into a tensor for each matrix. Return any other tensor as it is."""
    experts, _, stack = name.rpartition(".")
    parts = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}.get(stack)
    if parts is None:
        return {name: tensor}
    return {
        f"{experts}.{i}.{part}.weight": matrix
        for i, expert in enumerate(tensor)
        for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True)
    }


def published_tensors(mtp: MtpModel) -> dict[str, torch.Tensor]:
    """Return the layer's tensors under DeepSeek's names, with its copies of the two tables."""
    tensors = {
        "embed_tokens.weight": mtp.embed_tokens.weight,
        "shared_head.head.weight": mtp.shared_head.weight,
    }
    for key, tensor in mtp.layers[0].state_dict().items():
        name = key.removeprefix("mtp_block.").replace("post_norm", "shared_head.norm")
        tensors |= unstacked(name, tensor)
    return {
        name: tensor.clone() if name.endswith("correction_bias") else tensor.bfloat16()
        for name, tensor in tensors.items()
    }


def draft(mtp: MtpModel, text: list[int], states: torch.Tensor) -> list[torch.Tensor]:
    """Return the logits of a greedy chain, by vLLM's loop but without a cache.

    Row i has token i + 1 and the target's state i. Each later row has the token just drafted
    and the output of the row before it.
    """
    tokens, rows = text[1:], []
    for _ in range(CHAIN_LENGTH):
        output = advance(mtp, torch.tensor([tokens]), states)[:, -1:]
        rows.append(mtp.shared_head(output)[0, 0])
        tokens, states = [*tokens, int(rows[-1].argmax())], torch.cat([states, output], dim=1)
    return rows


@torch.no_grad()
def run_case(
    mtp: MtpModel, target: PreTrainedModel, prompt: list[int], lengths: int = CHAIN_LENGTH + 1
) -> dict[str, Any] | None:
    """Refuse a prompt whose rounds do not accept so many different numbers of tokens."""
    first = target(torch.tensor([prompt])).logits[0, -1]
    text, decisive, rounds, chains = [*prompt, int(first.argmax())], [first], [], []
    for _ in range(ROUNDS):
        chains.append(draft(mtp, text, final_states(target, torch.tensor([text[:-1]]))))
        proposed = [int(row.argmax()) for row in chains[-1]]
        scores = target(torch.tensor([text + proposed])).logits[0, len(text) - 1 :]
        chosen, accepted = scores.argmax(-1).tolist(), 0
        while accepted < CHAIN_LENGTH and chosen[accepted] == proposed[accepted]:
            accepted += 1
        text += chosen[: accepted + 1]
        decisive += [*chains[-1], *scores[: accepted + 1]]
        rounds.append(
            {"proposed": proposed, "accepted": accepted, "last_logits": floats(chains[-1][-1])}
        )
    varied = len({one["accepted"] for one in rounds}) >= lengths
    if not varied or any(is_near_tie(row) for row in decisive):
        return None
    return {"prompt": prompt, "tokens": text[len(prompt) :], "rounds": rounds}


def main() -> None:
    torch.set_num_threads(1)
    target = target_fixtures.load(TESTDATA / TARGET).requires_grad_(False)
    target.config.num_mtp_layers = 1
    mtp = MtpModel(target, 1).eval()
    randomize(mtp.layers, NAME)
    train(mtp, target)
    for parameter in mtp.layers.parameters():
        parameter.data = parameter.data.bfloat16().float()

    folder, prefix = empty_folder(NAME), f"model.layers.{target.config.num_hidden_layers}."
    layer = {prefix + name: tensor for name, tensor in published_tensors(mtp).items()}
    write_tensors(folder, load_file(TESTDATA / TARGET / "model.safetensors") | layer)
    config = json.loads((TESTDATA / TARGET / "config.json").read_text())
    write_config(folder, config | {"num_nextn_predict_layers": 1})

    both = torch.nn.ModuleList([target, mtp.layers])
    run = without_routing_ties(both, partial(run_case, mtp, target))
    cases = [first_clear_case(NAME, n, target.config.vocab_size, run) for n in PROMPT_LENGTHS]
    write_expected(folder / "expected.json", {"cases": cases})


if __name__ == "__main__":
    main()
