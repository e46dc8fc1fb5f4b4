"""Write tiny EAGLE heads shaped like Kimi's, and the chains that NeMo AutoModel drafts."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import DeepseekV3Config, PreTrainedModel
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3Attention

import eagle_chain
import trainer_stubs
from fixture_files import empty_folder, write_config, write_tensors
from random_weights import randomize

trainer_stubs.install()

from nemo_automodel.components.speculative.eagle.draft_deepseek import (  # noqa: E402
    DeepseekV3Eagle3DraftModel,
)

TAPPED_LAYERS = [1, 3, 5]  # Kimi's drafts name the layers whose outputs they read.

CONFIG: dict[str, Any] = {
    "architectures": ["Eagle3DeepseekV2ForCausalLM"],
    "model_type": "kimi_k2",
    "torch_dtype": "bfloat16",
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "hidden_act": "silu",
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "rms_norm_eps": 1e-2,  # Large, so that any other epsilon in the latent norms shows.
    "vocab_size": 320,
    "draft_vocab_size": 320,
    "max_position_embeddings": 512,
    "rope_theta": 50000.0,
    "rope_scaling": {
        "type": "yarn",
        "factor": 8.0,
        "original_max_position_embeddings": 64,
        "beta_fast": 1.0,
        "beta_slow": 1.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
    "eagle_config": {
        "eagle_aux_hidden_state_layer_ids": TAPPED_LAYERS,
        "use_aux_hidden_state": True,
        "use_input_layernorm_in_first_layer": True,
        "use_last_layernorm": True,
        "use_mtp_layernorm": False,
    },
}

EAGLE31 = CONFIG | {"fc_norm": True, "norm_output": True}


def unroll(
    head: PreTrainedModel, tokens: torch.Tensor, states: torch.Tensor, steps: int
) -> torch.Tensor:
    hidden = head.project_hidden_states(states)
    cache: list[list[torch.Tensor]] = [[], []]
    for step in range(steps):
        hidden = head(tokens.roll(-step, 1), hidden, torch.ones_like(tokens), cache_hidden=cache)
    return head.compute_logits(hidden)[0]


def save(folder: Path, fields: dict[str, Any]) -> eagle_chain.Unroll:
    """Write a random head, and return its forward pass."""
    config = DeepseekV3Config(**copy.deepcopy(fields))
    head = DeepseekV3Eagle3DraftModel(config).float().eval()
    randomize(head, folder.name)
    rounded = {key: tensor.bfloat16() for key, tensor in head.state_dict().items()}
    write_tensors(folder, {key.removeprefix("model."): tensor for key, tensor in rounded.items()})
    write_config(folder, fields)

    head.load_state_dict(rounded)
    # NeMo leaves YaRN's factor out of the softmax scale, but serving engines apply it.
    head.model.layers[0].self_attn.scaling = DeepseekV3Attention(config, 0).scaling
    return partial(unroll, head)


def boundaries(fields: dict[str, Any]) -> list[int]:
    return [layer + 1 for layer in fields["eagle_config"]["eagle_aux_hidden_state_layer_ids"]]


def write_head(name: str, fields: dict[str, Any]) -> None:
    folder = empty_folder(name)
    eagle_chain.record(folder, "llama", boundaries(fields), save(folder, fields))


def main() -> None:
    torch.set_num_threads(1)
    write_head("eagle3-mla", CONFIG)
    write_head("eagle31-mla", EAGLE31)


if __name__ == "__main__":
    main()
