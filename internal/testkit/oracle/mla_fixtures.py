"""Write single latent attention blocks, and what transformers computes from them."""

import copy
from typing import Any

import torch
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3.modeling_deepseek_v3 import (
    DeepseekV3Attention,
    DeepseekV3RotaryEmbedding,
)

from fixture_files import empty_folder, floats, write_config, write_expected, write_tensors
from random_weights import randomize, seeded

ROWS = 20

PLAIN = {
    "model_type": "deepseek_v3",
    "torch_dtype": "float32",
    "hidden_size": 40,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": None,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 12,
    "rms_norm_eps": 1e-6,  # What transformers uses in the latent norms, whatever this says.
    "max_position_embeddings": 512,
    "rope_theta": 10000.0,
    "rope_scaling": None,
}

LORA = PLAIN | {
    "q_lora_rank": 20,
    "rope_scaling": {
        "type": "yarn",
        "factor": 8.0,
        "original_max_position_embeddings": 64,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        # Unequal, so that both the rotation and the softmax are scaled.
        "mscale": 1.0,
        "mscale_all_dim": 0.707,
    },
}


@torch.no_grad()
def write_block(name: str, fields: dict[str, Any]) -> None:
    folder = empty_folder(name)
    config = DeepseekV3Config(**copy.deepcopy(fields), attn_implementation="eager")
    block = DeepseekV3Attention(config, 0).eval()
    randomize(block, name)
    write_tensors(folder, block.state_dict())
    write_config(folder, fields)

    rows = torch.randn(1, ROWS, config.hidden_size, generator=seeded(f"{name}/input"))
    angles = DeepseekV3RotaryEmbedding(config)(rows, torch.arange(ROWS)[None])
    causal = torch.full((1, 1, ROWS, ROWS), -torch.inf).triu(1)
    output, _ = block(rows, position_embeddings=angles, attention_mask=causal)
    expected = {"input": floats(rows[0]), "output": floats(output[0])}
    write_expected(folder / "expected.json", expected)


def main() -> None:
    torch.set_num_threads(1)
    write_block("mla-lora", LORA)
    write_block("mla-plain", PLAIN)


if __name__ == "__main__":
    main()
