"""Write tiny DFlash, DSpark and DFlash 2 drafts in each layout, with their makers' rounds.

DEEPSPEC and SPECFORGE name checkouts of deepseek-ai/DeepSpec and sgl-project/SpecForge.
"""

import copy
from functools import partial
from typing import Any

import torch
from transformers import PreTrainedModel, Qwen3Config
from transformers.models.qwen3.modeling_qwen3 import Qwen3RMSNorm

import block_training
import target_fixtures
from block_makers import Maker, deepspec_loop, specforge_loop, speculators_loop, zlab, zlab_loop
from block_rounds import Store, run_case
from fixture_files import TESTDATA
from greedy import first_clear_case
from random_weights import randomize, seeded

# isort: split
# block_makers has made these importable.
from deepspec.modeling.dspark.qwen3 import Qwen3DSparkModel
from specforge.modeling.draft import dflash as specforge_dflash
from specforge.modeling.draft import dspark as specforge_dspark
from speculators import SpeculatorsConfig, VerifierConfig
from speculators.models import dflash, dflash2, dspark
from speculators.proposals.greedy import GreedyTokenProposalConfig

TARGET = "qwen3"
VOCABULARY, DRAFT_VOCABULARY, MASK = 320, 96, 319

LAYER = {
    "head_dim": 16,
    "hidden_size": 64,
    "intermediate_size": 64,
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 50000.0,  # Unlike the target's, so that borrowing its table shows.
    "vocab_size": VOCABULARY,
}
TAPS = {"target_layer_ids": [0, 4], "mask_token_id": MASK}
SELECTOR = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 16, "selector_top_k": 6}
MARKOV = {"markov_rank": 16, "markov_head_type": "vanilla"}
CONFIDENCE = {"enable_confidence_head": True, "confidence_head_with_markov": True}
KIMI_YARN = {
    "rope_type": "yarn",
    "factor": 64.0,
    "original_max_position_embeddings": 8,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}


def sliding(window: int) -> dict[str, Any]:
    kinds = ["sliding_attention", "full_attention"]
    return {"layer_types": kinds, "sliding_window": window, "use_sliding_window": True}


def new_draft(kind: Any, **keys: Any) -> PreTrainedModel:
    """Return a random draft in one of the layouts that extend Qwen3's config."""
    keys = LAYER | {"block_size": 5, "num_target_layers": 8} | keys
    draft = kind(Qwen3Config(**copy.deepcopy(keys), attn_implementation="sdpa")).eval()
    randomize(draft, "blocks")
    return draft


def new_speculator(
    target: PreTrainedModel, kind: Any, vocabulary: int, layer: dict[str, Any], **keys: Any
) -> PreTrainedModel:
    config = kind.config_class(
        transformer_layer_config=Qwen3Config(**LAYER | layer, attn_implementation="eager"),
        draft_vocab_size=vocabulary,
        block_size=5,
        mask_token_id=MASK,
        aux_hidden_state_layer_ids=[1, 6],  # As written, even when the first is 1.
        speculators_config=SpeculatorsConfig(
            algorithm=kind.config_class.model_fields["speculators_model_type"].default,
            proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=4)],
            default_proposal_method="greedy",
            verifier=VerifierConfig(name_or_path=None, architectures=["Qwen3ForCausalLM"]),
        ),
        **keys,
    )
    draft = kind(config).eval()
    randomize(draft, "blocks")
    draft.embed_tokens.weight.data = target.get_input_embeddings().weight.data.clone()
    if vocabulary == VOCABULARY:
        draft.lm_head.weight.data = target.lm_head.weight.data.clone()
        return draft
    kept = torch.randperm(VOCABULARY, generator=seeded("blocks/vocabulary"))[:vocabulary].sort()[0]
    t2d = torch.isin(torch.arange(VOCABULARY), kept)
    draft.load_vocab_mappings(t2d, d2t=kept - torch.arange(vocabulary))
    return draft


def with_fc_norm(draft: PreTrainedModel) -> PreTrainedModel:
    """Norm each tap, as EAGLE-3.1 does. None of these makers has that, so it is added here."""
    draft.config.fc_norm = True
    draft.fc_norm = torch.nn.ModuleList(Qwen3RMSNorm(64, 1e-5) for _ in draft.target_layer_ids)
    randomize(draft, "blocks")

    def normed(_module: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        pairs = zip(draft.fc_norm, inputs[0].split(64, dim=-1), strict=True)
        return torch.cat([norm(tap) for norm, tap in pairs], dim=-1)

    draft.fc.register_forward_pre_hook(normed)
    return draft


def random_drafts(target: PreTrainedModel) -> dict[str, tuple[Maker, PreTrainedModel]]:
    first = partial(new_draft, zlab.DFlashDraftModel, dflash_config=TAPS)
    deepspec = partial(new_draft, Qwen3DSparkModel, num_anchors=1, **TAPS)
    speculator = partial(new_speculator, target)
    scales = {"input_embedding_scale": 3, "output_multiplier": 0.7, "final_logit_softcapping": 5}
    second = TAPS | SELECTOR | {"block_size": 4, "output_multiplier": 0.7}
    forged = TAPS | MARKOV | {"confidence_head_alpha": 1.0, "target_layer_ids": [2, 6]}
    of_zlab = {
        "zlab-dflash": first(rope_scaling=KIMI_YARN),
        "zlab-sliding": first(dflash_config={"mask_token_id": 0} | scales, **sliding(6)),
        "zlab-sliding-ahead": first(is_causal=False, attention_bias=True, **sliding(3)),
        "zlab-causal": with_fc_norm(
            first(is_causal=True, rope_scaling=KIMI_YARN | {"attention_factor": 1.41589})
        ),
        "zlab-dflash2": new_draft(zlab.DFlash2DraftModel, dflash_config=second),
    }
    of_deepspec = {
        "deepspec-dflash": deepspec(markov_rank=0, enable_confidence_head=False),
        "deepspec-dspark": deepspec(**MARKOV, **CONFIDENCE, target_layer_ids=[-1, 3]),
    }
    of_specforge = {
        "specforge-dflash": new_draft(
            specforge_dflash.DFlashDraftModel, dflash_config=TAPS, **sliding(9)
        ),
        "specforge-dspark": new_draft(specforge_dspark.DSparkDraftModel, dflash_config=forged),
    }
    # speculators' trainer counts a window from the anchor, and engines count it from each row.
    # These windows are longer than the texts, and so show only which layers are causal.
    of_speculators = {
        "speculators-dflash": speculator(dflash.DFlashDraftModel, DRAFT_VOCABULARY, sliding(512)),
        "speculators-dspark": speculator(dspark.DSparkDraftModel, DRAFT_VOCABULARY, {}, **MARKOV),
        "speculators-dflash2": speculator(
            dflash2.DFlash2DraftModel, VOCABULARY, sliding(200), **SELECTOR
        ),
    }
    makers: dict[Maker, dict[str, PreTrainedModel]] = {
        zlab_loop: of_zlab,
        deepspec_loop: of_deepspec,
        specforge_loop: of_specforge,
        speculators_loop: of_speculators,
    }
    return {name: (maker, d) for maker, drafts in makers.items() for name, d in drafts.items()}


def drafts_to_train() -> dict[str, tuple[Maker, PreTrainedModel]]:
    small = partial(new_draft, num_hidden_layers=1, intermediate_size=32)
    spark = TAPS | MARKOV | CONFIDENCE
    return {
        "trained-dflash": (zlab_loop, small(zlab.DFlashDraftModel, dflash_config=TAPS)),
        "trained-dspark": (
            specforge_loop,
            small(specforge_dspark.DSparkDraftModel, dflash_config=spark),
        ),
        "trained-dflash2": (
            zlab_loop,
            small(zlab.DFlash2DraftModel, dflash_config=TAPS | SELECTOR),
        ),
    }


def main() -> None:
    torch.set_num_threads(1)
    target, store = target_fixtures.load(TESTDATA / TARGET).requires_grad_(False), Store()
    for name, (maker, draft) in random_drafts(target).items():
        entry, run = store.save(name, draft), partial(run_case, target, maker(target, draft), 3)
        entry["cases"] = [first_clear_case(name, length, VOCABULARY, run) for length in (6, 70)]

    prompts = torch.randint(VOCABULARY, (4, 9), generator=seeded("blocks/prompts")).tolist()
    for name, (maker, draft) in drafts_to_train().items():
        block_training.fit(target, draft, prompts)
        entry, run = store.save(name, draft), partial(run_case, target, maker(target, draft), 10)
        entry["cases"] = [case for case in map(run, prompts) if case]
    store.write("blocks")


if __name__ == "__main__":
    main()
