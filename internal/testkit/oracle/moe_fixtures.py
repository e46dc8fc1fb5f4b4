"""Write tiny DeepSeek-V3 and Qwen3-MoE checkpoints, and what transformers computes from them."""

import torch

from kimi_fixtures import TEXT_CONFIG
from target_fixtures import COMMON, Target, write_target

SMALL = {
    "torch_dtype": "bfloat16",
    "hidden_size": 32,
    "intermediate_size": 48,
    "moe_intermediate_size": 16,
    "rms_norm_eps": 1e-6,
    "vocab_size": 128,
}

DEEPSEEK = Target(
    "deepseek",
    TEXT_CONFIG
    | SMALL
    | {
        "model_type": "deepseek_v3",
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "q_lora_rank": 24,
        "kv_lora_rank": 16,
        "n_routed_experts": 8,
        "num_experts_per_tok": 3,
        "n_group": 4,
        "topk_group": 2,
        "n_shared_experts": 2,
        "norm_topk_prob": False,
        "routed_scaling_factor": 1.5,
    },
)

QWEN3_MOE = Target(
    "qwen3-moe",
    COMMON
    | SMALL
    | {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "attention_bias": False,
        "head_dim": 8,
        "num_hidden_layers": 4,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [1],
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "norm_topk_prob": True,
        "max_window_layers": 4,
        "sliding_window": None,
        "use_sliding_window": False,
        "tie_word_embeddings": False,
        "rope_theta": 1000000.0,
        "rope_scaling": None,
    },
)


def main() -> None:
    torch.set_num_threads(1)
    write_target(DEEPSEEK)
    write_target(QWEN3_MOE)


if __name__ == "__main__":
    main()
