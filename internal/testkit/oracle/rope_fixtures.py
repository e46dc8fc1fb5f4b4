"""Write rope.json: rotary frequencies and rotated vectors, as transformers computes them."""

import copy
from typing import Any

import torch
from transformers import DeepseekV3Config, LlamaConfig
from transformers.models.deepseek_v3.modeling_deepseek_v3 import (
    DeepseekV3Attention,
    apply_rotary_pos_emb_interleave,
)
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

from fixture_files import TESTDATA, floats, write_expected
from random_weights import seeded

POSITIONS = [0, 1, 17, 4095, 100000]


def older_spelling(theta: float, length: int, scaling: dict[str, Any] | None) -> dict[str, Any]:
    return {"rope_theta": theta, "max_position_embeddings": length, "rope_scaling": scaling}


def current_spelling(theta: float, length: int, scaling: dict[str, Any]) -> dict[str, Any]:
    return {"max_position_embeddings": length, "rope_parameters": scaling | {"rope_theta": theta}}


LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
QWEN_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
KIMI_YARN = {
    "type": "yarn",
    "factor": 64.0,
    "original_max_position_embeddings": 4096,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}

# Each setting is a name, the rotary width and the fields of config.json.
SETTINGS = [
    ("plain", 16, older_spelling(10000.0, 131072, None)),
    ("linear", 12, older_spelling(10000.0, 131072, {"type": "linear", "factor": 4.0})),
    ("llama3", 64, older_spelling(500000.0, 131072, LLAMA3)),
    ("yarn-qwen", 32, older_spelling(1e6, 131072, QWEN_YARN)),
    (
        "yarn-attention-factor",
        32,
        current_spelling(1e6, 131072, QWEN_YARN | {"attention_factor": 0.8}),
    ),
    ("yarn-untruncated", 32, current_spelling(1e6, 131072, QWEN_YARN | {"truncate": False})),
    ("kimi-target", 64, older_spelling(50000.0, 262144, KIMI_YARN)),
    ("kimi-draft", 64, older_spelling(50000.0, 262144, KIMI_YARN | {"beta_fast": 1.0})),
]


def kimi_softmax_scale(fields: dict[str, Any]) -> float:
    config = DeepseekV3Config(qk_nope_head_dim=128, qk_rope_head_dim=64, **copy.deepcopy(fields))
    with torch.device("meta"):
        return DeepseekV3Attention(config, 0).scaling


def run_setting(name: str, dim: int, fields: dict[str, Any]) -> dict[str, Any]:
    rotary = LlamaRotaryEmbedding(LlamaConfig(head_dim=dim, **copy.deepcopy(fields)))
    vector = torch.randn(dim, generator=seeded(f"rope/{name}"))
    rows = vector.expand(1, 1, len(POSITIONS), dim)
    cos, sin = rotary(rows, torch.tensor([POSITIONS]))
    halves, _ = apply_rotary_pos_emb(rows, rows, cos, sin)
    # transformers returns every pair's first member, then every second: put them back in place.
    separated, _ = apply_rotary_pos_emb_interleave(rows, rows, cos, sin)
    adjacent = torch.stack(separated.chunk(2, dim=-1), dim=-1).flatten(-2)
    result = {
        "name": name,
        "config": fields,
        "dim": dim,
        "frequencies": floats(rotary.inv_freq),
        "attention_factor": rotary.attention_scaling,
        "positions": POSITIONS,
        "input": floats(vector),
        "halves": floats(halves[0, 0]),
        "adjacent": floats(adjacent[0, 0]),
    }
    if name.startswith("kimi"):
        result["softmax_scale"] = kimi_softmax_scale(fields)
    return result


def main() -> None:
    write_expected(TESTDATA / "rope.json", [run_setting(*setting) for setting in SETTINGS])


if __name__ == "__main__":
    main()
