"""Write a tiny Kimi-Linear checkpoint, and what transformers computes from it."""

import copy
from pathlib import Path
from typing import Any

import torch
from transformers import KimiLinearConfig, KimiLinearForCausalLM, PreTrainedModel

import target_fixtures
from fixture_files import TESTDATA, empty_folder, write_config, write_expected, write_tensors
from kimi_fixtures import read_tensors
from random_weights import randomize, seeded

FOLDER = TESTDATA / "kimi-linear"

# The first three are shorter than a convolution, and the last spans two of transformers' chunks.
PROMPT_LENGTHS = (1, 2, 3, 70)

# A_log of each head. The first decays over about a hundred tokens, and the last over about one.
LOG_RATES = (-4.0, -2.5, -1.0, 0.5)

CONFIG: dict[str, Any] = {
    "architectures": ["KimiLinearForCausalLM"],
    "model_type": "kimi_linear",
    "dtype": "bfloat16",
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "vocab_size": 320,
    "tie_word_embeddings": False,
    "hidden_act": "silu",
    "hidden_size": 32,
    "model_max_length": 4096,
    "num_hidden_layers": 5,
    "num_nextn_predict_layers": 0,
    "rms_norm_eps": 1e-3,  # Large, so that it shows in o_norm, and in the latent norm if misused.
    "linear_attn_config": {
        "kda_layers": [1, 2, 4],
        "full_attn_layers": [3, 5],
        "num_heads": len(LOG_RATES),
        "head_dim": 16,
        "short_conv_kernel_size": 4,
    },
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "q_lora_rank": None,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 8,
    "v_head_dim": 32,
    "mla_use_nope": True,
    # These three are published, and mean nothing.
    "head_dim": 9,
    "rope_theta": 10000.0,
    "rope_scaling": None,
    "first_k_dense_replace": 1,
    "intermediate_size": 128,
    "moe_layer_freq": 1,
    "moe_intermediate_size": 64,  # A group of 32 for each of two ranks.
    "num_experts": 5,
    "num_experts_per_token": 2,
    "num_shared_experts": 1,
    "use_grouped_topk": True,
    "num_expert_group": 1,
    "topk_group": 1,
    "moe_router_activation_func": "sigmoid",
    "moe_renormalize": True,
    "routed_scaling_factor": 2.446,
}


def published_name(name: str) -> str:
    """Undo save_pretrained's renaming of the dense MLP."""
    return name.replace("layers.0.block_sparse_moe.", "layers.0.mlp.")


def published_type(name: str) -> torch.dtype:
    return torch.float32 if name.endswith((".A_log", ".dt_bias")) else torch.bfloat16


@torch.no_grad()
def spread_decays(model: PreTrainedModel) -> None:
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=seeded(f"{FOLDER.name}/decay/{name}"))
        if name.endswith(".A_log"):
            parameter.copy_(torch.tensor(LOG_RATES).view_as(noise) + 0.25 * noise)
        elif name.endswith(".dt_bias"):
            parameter.copy_(noise - 1)


def save(folder: Path) -> None:
    """Write the published spelling, and keep transformers' own config as saved-config.json."""
    model = KimiLinearForCausalLM(KimiLinearConfig(**copy.deepcopy(CONFIG)))
    randomize(model, folder.name)
    spread_decays(model)
    model.save_pretrained(folder)
    saved = read_tensors(folder)
    write_tensors(folder, {published_name(n): t.to(published_type(n)) for n, t in saved.items()})
    (folder / "config.json").rename(folder / "saved-config.json")
    write_config(folder, CONFIG)


def load(folder: Path) -> PreTrainedModel:
    """Read this model's unquantized weights in float32."""
    config = KimiLinearConfig(**copy.deepcopy(CONFIG))
    return target_fixtures.load(folder, KimiLinearForCausalLM, config=config)


def record(folder: Path, model: PreTrainedModel) -> None:
    cases = target_fixtures.run_cases(folder.name, model, PROMPT_LENGTHS)
    write_expected(folder / "expected.json", {"cases": cases})


def main() -> None:
    torch.set_num_threads(1)
    folder = empty_folder(FOLDER.name)
    save(folder)
    record(folder, load(folder))


if __name__ == "__main__":
    main()
