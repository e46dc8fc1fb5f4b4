"""Fit a tiny block draft to its tiny target's greedy answers, well enough to be often right."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import PreTrainedModel

from block_makers import specforge_block

ANSWER_LENGTH = 48
# Training stops at this share of right guesses, so that rounds end at every place in a block.
ACCURACY = 0.7


def fit(target: PreTrainedModel, draft: PreTrainedModel, prompts: list[list[int]]) -> None:
    examples = []
    with torch.no_grad():
        for prompt in prompts:
            ids = torch.tensor([prompt])
            for _ in range(ANSWER_LENGTH):
                ids = torch.cat([ids, target(ids).logits[:, -1:].argmax(-1)], dim=1)
            states = target(ids, output_hidden_states=True).hidden_states
            anchors = torch.arange(len(prompt), ids.shape[1] - draft.block_size)
            examples.append((ids, states, anchors))
    optimizer = torch.optim.Adam(draft.parameters(), lr=1e-2)
    while True:
        losses, shares = zip(*(_loss(target, draft, *e) for e in examples), strict=True)
        if sum(shares) / len(shares) >= ACCURACY:
            return
        optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        optimizer.step()


def _loss(
    target: PreTrainedModel,
    draft: PreTrainedModel,
    ids: torch.Tensor,
    states: tuple[torch.Tensor, ...],
    anchors: torch.Tensor,
) -> tuple[torch.Tensor, float]:
    """Return the loss, and the share of right guesses."""
    is_dspark = hasattr(draft, "markov_head")
    hidden = specforge_block(target, draft, ids, states, anchors)[:, 0 if is_dspark else 1 :]
    places = anchors[:, None] + torch.arange(hidden.shape[1])
    previous, labels, logits = ids[0, places], ids[0, places + 1], target.lm_head(hidden)
    loss = torch.zeros(())
    if is_dspark:
        logits = draft.apply_logits_head(logits, prev_token_ids=previous, hidden_states=hidden)
        odds = draft.predict_confidence(hidden, prev_token_ids=previous)
        loss = binary_cross_entropy_with_logits(odds, (logits.argmax(-1) == labels).float())
    if selector := getattr(draft, "candidate_selector", None):
        loss = cross_entropy(logits.flatten(0, 1), labels.flatten())
        query = selector.predecessor_codebook(previous) * selector.hidden_projection(hidden)
        logits = logits + query @ selector.successor_codebook.weight.T
    share = float((logits.argmax(-1) == labels).float().mean())
    return loss + cross_entropy(logits.flatten(0, 1), labels.flatten()), share
