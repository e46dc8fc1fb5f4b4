"""Write tiny Llama-style EAGLE heads, and the chains that speculators drafts with them."""

import copy
from functools import partial
from typing import Any

import torch
from transformers import LlamaConfig, PreTrainedModel

import eagle_chain
import target_fixtures
import trainer_stubs
from fixture_files import TESTDATA, empty_folder, write_config, write_tensors
from random_weights import cast_parameters, randomize, seeded

trainer_stubs.install()

from speculators import (  # noqa: E402
    Eagle3DraftModel,
    Eagle3SpeculatorConfig,
    SpeculatorsConfig,
    VerifierConfig,
)
from speculators.proposals.greedy import GreedyTokenProposalConfig  # noqa: E402

DRAFT_VOCABULARY = 96

LAYER = {
    "model_type": "llama",
    "attention_bias": False,
    "head_dim": 16,
    "hidden_act": "silu",
    "hidden_size": 64,
    "intermediate_size": 48,
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_scaling": None,
    "rope_theta": 50000.0,  # Unlike either target's, so that borrowing its table shows.
    "vocab_size": 320,
}


def new_head(name: str, layer: dict[str, Any], **options: Any) -> PreTrainedModel:
    """Return a random BF16 head with a reduced vocabulary."""
    config = Eagle3SpeculatorConfig(
        transformer_layer_config=LlamaConfig(**copy.deepcopy(layer), attn_implementation="eager"),
        draft_vocab_size=DRAFT_VOCABULARY,
        speculators_config=SpeculatorsConfig(
            algorithm="eagle3",
            proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=3)],
            default_proposal_method="greedy",
            verifier=VerifierConfig(name_or_path=None, architectures=["LlamaForCausalLM"]),
        ),
        **options,
    )
    head = Eagle3DraftModel(config).eval()
    randomize(head, name)

    shuffled = torch.randperm(layer["vocab_size"], generator=seeded(f"{name}/vocabulary"))
    kept = shuffled[:DRAFT_VOCABULARY].sort().values
    t2d = torch.isin(torch.arange(layer["vocab_size"]), kept)
    head.load_vocab_mappings(t2d, d2t=kept - torch.arange(DRAFT_VOCABULARY))

    cast_parameters(head, torch.bfloat16)
    return head


def unroll(
    head: PreTrainedModel, tokens: torch.Tensor, states: torch.Tensor, steps: int
) -> torch.Tensor:
    logits = []  # The forward pass returns only the argmax.
    with head.lm_head.register_forward_hook(lambda _module, _input, rows: logits.append(rows)):
        head(
            hidden_states=states,
            input_ids=tokens,
            document_ids=torch.zeros_like(tokens),
            position_ids=torch.arange(tokens.shape[1])[None],
            ttt_steps=steps,
        )
    return logits[-1][0]


def write_speculators_layout(
    name: str, boundaries: list[int], layer: dict[str, Any], **options: Any
) -> None:
    folder = empty_folder(name)
    head = new_head(name, layer, eagle_aux_hidden_state_layer_ids=boundaries, **options)
    head.save_pretrained(folder)
    (folder / "config.py").unlink()  # A copy of the package's own source, which is not ours.
    cast_parameters(head, torch.float32)
    eagle_chain.record(folder, "llama", boundaries, partial(unroll, head))


def write_angelslim_layout(name: str) -> None:
    """Write a head that has no embedding and names no taps, so it takes the target's defaults."""
    folder = empty_folder(name)
    layer = LAYER | {"head_dim": 32, "rms_norm_eps": 1e-6}
    head = new_head(name, layer)
    tensors = {
        key.replace("layers.0.", "midlayer."): tensor
        for key, tensor in head.state_dict().items()
        if not key.startswith(("embed_tokens.", "verifier_"))
    }
    write_tensors(folder, tensors)
    published = {
        "architectures": ["Eagle3LlamaForCausalLM"],
        "draft_vocab_size": DRAFT_VOCABULARY,
        "tie_word_embeddings": True,  # AngelSlim's config says so, though lm_head is its own.
        "torch_dtype": "bfloat16",
    }
    write_config(folder, layer | published)

    target = target_fixtures.load(TESTDATA / "qwen3")
    cast_parameters(head, torch.float32)
    head.embed_tokens = target.get_input_embeddings()
    depth = target.config.num_hidden_layers
    eagle_chain.record(folder, "qwen3", [2, depth // 2, depth - 3], partial(unroll, head))


def main() -> None:
    torch.set_num_threads(1)
    write_angelslim_layout("eagle3-llama")
    # In this layout an id is a boundary as written, even when the first one is 1.
    write_speculators_layout(
        "eagle31-speculators",
        [1, 3, 6],
        LAYER,
        norm_before_residual=True,
        fc_norm=True,
        norm_output=True,
    )
    write_speculators_layout(
        "eagle3-norm-before-fc", [3, 5, 7], LAYER | {"num_hidden_layers": 2}, norm_before_fc=True
    )
    windowed = {"sliding_window": 20, "use_sliding_window": True}
    write_speculators_layout(
        "eagle3-window", [2, 4, 5], LAYER | windowed | {"layer_types": ["sliding_attention"]}
    )


if __name__ == "__main__":
    main()
