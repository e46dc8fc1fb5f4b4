"""Run block drafts with their makers' code: z-lab's, DeepSpec's, SpecForge's and speculators'."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch
from transformers import DynamicCache, PreTrainedModel

import trainer_stubs
from block_rounds import Loop, Round, plain_loop


def _add_packages(variable: str, *names: str) -> None:
    """Make a checkout's packages importable without their __init__, which loads whole trainers."""
    for name in names:
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(Path(os.environ[variable], *name.split(".")))]


trainer_stubs.install()
_add_packages("DEEPSPEC", "deepspec", "deepspec.eval", "deepspec.modeling")
_add_packages("SPECFORGE", "specforge", "specforge.modeling", "specforge.modeling.draft")
_add_packages("SPECFORGE", "specforge.core", "specforge.algorithms", "specforge.algorithms.common")
sys.modules["deepspec.data.parser"] = MagicMock()

from deepspec.eval.dspark.evaluator import Qwen3DSparkEvaluator  # noqa: E402
from dflash import model as zlab  # noqa: E402
from specforge.algorithms.common.dflash_family_model import create_dflash_sdpa_mask  # noqa: E402
from specforge.modeling.draft.dflash import extract_context_feature  # noqa: E402


@contextmanager
def _calls(owner: Any, name: str) -> Iterator[list[SimpleNamespace]]:
    """Note the arguments and the result of each call of a function."""
    calls: list[SimpleNamespace] = []
    function = getattr(owner, name)

    def noting(*args: Any, **options: Any) -> Any:
        calls.append(SimpleNamespace(args=args, result=function(*args, **options)))
        return calls[-1].result

    with patch.object(owner, name, noting):
        yield calls


def _margin(logits: torch.Tensor, kept: int) -> float:
    best = logits.topk(kept + 1).values
    return float((best[..., -2] - best[..., -1]).min())


def zlab_loop(target: PreTrainedModel, draft: PreTrainedModel) -> Loop:
    """Listen to dflash_generate. It shortens its last blocks, so it is given tokens to spare."""

    def loop(prompt: list[int], count: int) -> list[Round]:
        with (
            patch.object(zlab, "_cuda_time", float),
            _calls(target, "forward") as passes,
            _calls(draft, "compute_logits") as blocks,
            _calls(torch, "argmax") as picks,
        ):
            tokens = (count + 1) * draft.block_size
            ids = torch.tensor([prompt])
            run = zlab.dflash_generate(draft, target, ids, tokens, None, return_stats=True)
        scores = (pick.args[0][0] for pick in picks if pick.args[0].dim() == 2)  # The selector's.
        rounds = []
        for i in range(count):
            logits = blocks[i].result[0]
            r = Round(passes[i + 1].args[0][0, 1:].tolist(), list(logits))
            r.accepted = run.acceptance_lengths[i] - 1
            if hasattr(draft, "candidate_selector"):
                r.logits = [next(scores) for _ in r.proposed]
                r.margin = _margin(logits, draft.candidate_selector.top_k)
            rounds.append(r)
        return rounds

    return loop


def _crop_to_length(cache: DynamicCache, length: int, crop: Any = DynamicCache.crop) -> None:
    """Crop as in the older transformers that DeepSpec was written for."""
    if length < cache.get_seq_length():
        crop(cache, length - cache.get_seq_length())


def deepspec_loop(target: PreTrainedModel, draft: PreTrainedModel) -> Loop:
    """Listen to DeepSpec's evaluator, made without the data sets and the cards that it opens."""

    def loop(prompt: list[int], count: int) -> list[Round]:
        evaluator = object.__new__(Qwen3DSparkEvaluator)
        evaluator.target_model, evaluator.draft_model = target, draft
        evaluator.confidence_head_recorder = None
        evaluator.args = SimpleNamespace(
            max_new_tokens=count * (draft.block_size + 1), temperature=0, confidence_threshold=0
        )
        with (
            patch.object(DynamicCache, "crop", _crop_to_length),
            _calls(evaluator, "_propose") as asked,
            _calls(draft, "sample_draft_tokens") as picks,
        ):
            ids = torch.tensor([prompt])
            run = evaluator.generate_one_sample(input_ids=ids, stop_token_ids=None)
        rounds = []
        for i in range(count):
            (tokens, logits), odds = picks[i].result, asked[i].result.confidence_logits
            confidences = [] if odds is None else odds[0].sigmoid().tolist()
            accepted = run.accepted_draft_lengths[i]
            rounds.append(Round(tokens[0].tolist(), list(logits[0]), confidences, accepted))
        return rounds

    return loop


def specforge_block(
    target: PreTrainedModel, draft: PreTrainedModel, ids: torch.Tensor, states: Any, anchors: Any
) -> torch.Tensor:
    """Return [anchors, block, hidden] as SpecForge's trainer does. z-lab's drafts work too."""
    size, length, count = draft.block_size, ids.shape[1], len(anchors)
    blocks = torch.full((count, size), draft.mask_token_id)
    blocks[:, 0] = ids[0, anchors]
    places = [torch.arange(length).expand(count, -1), anchors[:, None] + torch.arange(size)]

    def mask(window: int | None) -> Any:
        kept = torch.ones(count, 1, dtype=torch.bool)
        return create_dflash_sdpa_mask(anchors[:, None], kept, length, size, "cpu", window)

    window = getattr(draft, "sliding_window", None)
    masks = {"full_attention": mask(None), "sliding_attention": mask(window)}
    return draft(
        position_ids=torch.cat(places, dim=1),
        attention_mask=masks if window else masks["full_attention"],
        noise_embedding=target.get_input_embeddings()(blocks),
        target_hidden=extract_context_feature(states, draft.target_layer_ids).expand(count, -1, -1),
    )


def specforge_loop(target: PreTrainedModel, draft: PreTrainedModel) -> Loop:
    """Follow the trainer: spec_generate has no windows, and drops DSpark's trained first row."""

    def propose(ids: torch.Tensor, states: Any) -> Round:
        hidden = specforge_block(target, draft, ids, states, torch.tensor([ids.shape[1] - 1]))
        logits = target.lm_head(hidden)
        if not hasattr(draft, "markov_head"):
            return Round(logits[0, 1:].argmax(-1).tolist(), list(logits[0, 1:]))
        tokens, logits = draft.markov_head.sample_block_tokens(
            logits, first_prev_token_ids=ids[:, -1], hidden_states=hidden
        )
        previous = torch.cat([ids[:, -1:], tokens[:, :-1]], dim=1)
        odds = draft.predict_confidence(hidden, prev_token_ids=previous)
        return Round(tokens[0].tolist(), list(logits[0]), odds[0].sigmoid().tolist())

    return plain_loop(target, propose)


def speculators_loop(target: PreTrainedModel, draft: PreTrainedModel) -> Loop:
    """Follow the trainer's pass at one anchor, with the draft's own picks for its labels."""

    def propose(ids: torch.Tensor, states: Any) -> Round:
        def padded(values: torch.Tensor) -> torch.Tensor:  # The trainer wants a block's labels.
            return torch.cat([values, values[:, :1].repeat_interleave(draft.block_size, 1)], 1)

        taps = torch.cat([states[b] for b in draft.target_layer_ids], dim=-1)
        anchor = torch.zeros_like(padded(ids))
        anchor[0, ids.shape[1] - 1] = 1
        hidden, logits, *_ = draft._backbone_forward(
            padded(taps), padded(ids), anchor, padded(states[-1]), 0 * anchor, max_anchors=1
        )
        r, previous = Round([], []), ids[0, -1]
        for row in range(0 if draft.config.sample_from_anchor else 1, draft.block_size):
            previous = _speculators_step(draft, r, hidden[0, row], logits[0, row], previous)
            r.proposed.append(int(previous))
        return r

    return plain_loop(target, propose)


def _speculators_step(
    draft: PreTrainedModel, r: Round, hidden: Any, logits: Any, previous: Any
) -> torch.Tensor:
    tokens = torch.arange(len(logits)) + (draft.d2t if draft.use_draft_vocab else 0)
    if selector := getattr(draft, "candidate_selector", None):
        r.margin = min(r.margin, _margin(logits, selector.top_k))
        tokens, logits = selector.select(logits, hidden, previous)
    if markov := getattr(draft, "markov_head", None):
        logits = logits + markov.block_bias(prev_token_ids=previous, hidden_states=hidden)
        features = torch.cat([hidden, markov.prev_embeddings(previous)])
        r.confidences.append(float(draft.confidence_head(features).sigmoid()))
    r.logits.append(logits)
    return tokens[logits.argmax()]


Maker = Callable[[PreTrainedModel, PreTrainedModel], Loop]
