"""Write a tiny Kimi K3 with the published names and formats, and what mlx-lm computes from it."""

import math
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import mlx.core as mx
import numpy as np
import torch
from mlx_lm.models import kimi_k3
from mlx_lm.utils import load_model

import routing
from fixture_files import (
    TESTDATA,
    empty_folder,
    floats,
    write_config,
    write_expected,
    write_tensors,
)
from greedy import first_clear_case, is_near_tie
from random_weights import seeded

FOLDER = TESTDATA / "kimi-k3"
VOCABULARY, HIDDEN, LAYERS, EXPERTS, LATENT, WIDTH = 320, 64, 5, 5, 32, 64
HEADS, HEAD_DIM, RANK, PLAIN, ROTARY = 4, 16, 32, 12, 4

# The first is shorter than a convolution, and the last spans three pages.
PROMPT_LENGTHS, NEW_TOKENS = (2, 70), 24

# A_log of each head. It scales what the sigmoid of the decay is taken of.
LOG_RATES = (0.75, -1.0, 0.25, -0.5)

TEXT: dict[str, Any] = {
    "architectures": ["KimiLinearForCausalLM"],
    "model_type": "kimi_linear",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": 4096,
    "num_nextn_predict_layers": 0,
    "tie_word_embeddings": False,
    "rms_norm_eps": 1e-2,  # Large, so that it shows in every norm that has it or should not.
    "attn_res_block_size": 2,  # The last block is short.
    "hidden_act": "situ",
    "activation_situ_beta": 1.5,  # Both caps are low, so that they are reached.
    "activation_situ_linear_beta": 2.5,
    "linear_attn_config": {
        "kda_layers": [1, 2, 4],
        "full_attn_layers": [3, 5],
        "num_heads": HEADS,
        "head_dim": HEAD_DIM,
        "short_conv_kernel_size": 4,
        "gate_lower_bound": -3.0,
        "use_full_rank_gate": True,
    },
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "q_lora_rank": RANK,
    "kv_lora_rank": RANK,
    "qk_nope_head_dim": PLAIN,
    "qk_rope_head_dim": ROTARY,
    "v_head_dim": HEAD_DIM,
    "mla_use_nope": True,
    "mla_use_output_gate": True,
    "first_k_dense_replace": 1,
    "intermediate_size": 96,
    "moe_layer_freq": 1,
    "moe_intermediate_size": WIDTH,  # A group of 32 for each of two ranks.
    "routed_expert_hidden_size": LATENT,
    "latent_moe_use_norm": True,
    "num_experts": EXPERTS,
    "num_experts_per_token": 3,
    "num_shared_experts": 2,
    "use_grouped_topk": True,
    "num_expert_group": 1,
    "topk_group": 1,
    "moe_router_activation_func": "sigmoid",
    "moe_renormalize": True,
    "routed_scaling_factor": 1.0,
    "quantization_config": {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": "mxfp4-pack-quantized",
        "config_groups": {
            "group_0": {
                "format": "mxfp4-pack-quantized",
                "targets": ["Linear"],
                "weights": {
                    "num_bits": 4,
                    "type": "float",
                    "strategy": "group",
                    "group_size": 32,
                    "symmetric": True,
                    "scale_dtype": "torch.uint8",
                },
            }
        },
        # As published, this leaves out the router and the latent projections, which are in BF16.
        "ignore": ["re:.*self_attn.*", "re:.*shared_experts.*", "re:.*mlp\\..*", "re:.*lm_head.*"],
    },
}

CONFIG = {
    "architectures": ["KimiK3ForConditionalGeneration"],
    "model_type": "kimi_k3",
    "dtype": "bfloat16",
    "eos_token_id": 2,
    "tie_word_embeddings": False,
    "text_config": TEXT,
}

# Other settings of text_config, each with the tensors that the model then lacks.
VARIANTS: list[tuple[dict[str, Any], str]] = [
    ({"attn_res_block_size": None}, "_res_"),
    ({"attn_res_block_size": 1, "activation_situ_linear_beta": None}, "^$"),
    ({"attn_res_block_size": 12, "activation_situ_beta": None}, "^$"),
    ({"latent_moe_use_norm": False, "num_shared_experts": 0}, "expert_norm|shared_experts"),
    ({"mla_use_output_gate": False}, r"[24]\.self_attn\.g_proj"),
    ({"linear_attn_config": TEXT["linear_attn_config"] | {"gate_lower_bound": None}}, "^$"),
]

Tensors = Iterator[tuple[str, torch.Tensor]]


def noise(name: str, *shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=seeded(f"{FOLDER.name}/{name}"))


def linear(module: str, rows: int, cols: int, gain: float = 1.0) -> Tensors:
    """Yield a matrix of three values, which compresses well. Its outputs have that deviation."""
    signs = (2 * noise(module, rows, cols)).trunc().sign()
    yield f"{module}.weight", (signs * gain / math.sqrt(0.62 * cols)).bfloat16()


def norm(module: str, size: int, dtype: torch.dtype = torch.bfloat16) -> Tensors:
    yield f"{module}.weight", (1 + 0.25 * noise(module, size)).bfloat16().to(dtype)


def packed(module: str, rows: int, cols: int, exponent: int) -> Tensors:
    """Yield random MXFP4 codes, with scales of 2**exponent or twice that."""
    draw = partial(torch.randint, generator=seeded(f"{FOLDER.name}/{module}"), dtype=torch.uint8)
    yield f"{module}.weight_packed", draw(256, (rows, cols // 2))
    yield f"{module}.weight_scale", draw(127 + exponent, 129 + exponent, (rows, cols // 32))


def residual_mixture(prefix: str) -> Tensors:
    yield from norm(f"{prefix}_res_norm", HIDDEN)
    yield from linear(f"{prefix}_res_proj", 1, HIDDEN)


def mlp(prefix: str, width: int) -> Tensors:
    yield from linear(f"{prefix}gate_proj", width, HIDDEN, 2)
    yield from linear(f"{prefix}up_proj", width, HIDDEN, 2)
    yield from linear(f"{prefix}down_proj", HIDDEN, width, 0.7)


def delta_attention(prefix: str) -> Tensors:
    width = HEADS * HEAD_DIM
    for name in "qkv":
        yield from linear(f"{prefix}{name}_proj", width, HIDDEN)
        yield f"{prefix}{name}_conv1d.weight", (4 * noise(prefix + name, width, 1, 4)).round() / 8
    yield from linear(f"{prefix}f_a_proj", HEAD_DIM, HIDDEN)
    yield from linear(f"{prefix}f_b_proj", width, HEAD_DIM)
    yield from linear(f"{prefix}b_proj", HEADS, HIDDEN)
    yield f"{prefix}A_log", torch.tensor(LOG_RATES + (0.0,) * (HEAD_DIM - HEADS))
    yield f"{prefix}dt_bias", (2 * noise(f"{prefix}dt_bias", width) - 4).bfloat16().float()
    yield from norm(f"{prefix}o_norm", HEAD_DIM, torch.float32)


def latent_attention(prefix: str) -> Tensors:
    # These two are small, so that the epsilon of their norms shows.
    yield from linear(f"{prefix}q_a_proj", RANK, HIDDEN, 0.2)
    yield from linear(f"{prefix}kv_a_proj_with_mqa", RANK + ROTARY, HIDDEN, 0.5)
    yield from norm(f"{prefix}q_a_layernorm", RANK)
    yield from norm(f"{prefix}kv_a_layernorm", RANK)
    yield from linear(f"{prefix}q_b_proj", HEADS * (PLAIN + ROTARY), RANK, 2)
    yield from linear(f"{prefix}kv_b_proj", HEADS * (PLAIN + HEAD_DIM), RANK)


def experts(prefix: str) -> Tensors:
    yield from linear(f"{prefix}gate", EXPERTS, HIDDEN)
    yield f"{prefix}gate.e_score_correction_bias", 0.15 * noise(f"{prefix}bias", EXPERTS)
    yield from linear(f"{prefix}routed_expert_down_proj", LATENT, HIDDEN)
    for expert in (f"{prefix}experts.{i}." for i in range(EXPERTS)):
        yield from packed(f"{expert}w1", WIDTH, LATENT, -4)
        yield from packed(f"{expert}w3", WIDTH, LATENT, -4)
        # A sum near the norm's epsilon keeps that norm from hiding the routing weights' scale.
        yield from packed(f"{expert}w2", LATENT, WIDTH, -7)
    yield from norm(f"{prefix}routed_expert_norm", LATENT)
    yield from linear(f"{prefix}routed_expert_up_proj", HIDDEN, LATENT)
    yield from mlp(f"{prefix}shared_experts.", TEXT["num_shared_experts"] * WIDTH)


def tensors() -> Tensors:
    model = "language_model.model."
    yield from linear(f"{model}embed_tokens", VOCABULARY, HIDDEN, math.sqrt(HIDDEN))
    for i in range(LAYERS):
        layer, attention = f"{model}layers.{i}.", f"{model}layers.{i}.self_attn."
        is_delta = i + 1 in TEXT["linear_attn_config"]["kda_layers"]
        yield from residual_mixture(f"{layer}self_attention")
        yield from norm(f"{layer}input_layernorm", HIDDEN)
        yield from delta_attention(attention) if is_delta else latent_attention(attention)
        yield from linear(f"{attention}g_proj", HEADS * HEAD_DIM, HIDDEN, 1.5)
        yield from linear(f"{attention}o_proj", HIDDEN, HEADS * HEAD_DIM)
        yield from residual_mixture(f"{layer}mlp")
        yield from norm(f"{layer}post_attention_layernorm", HIDDEN)
        if i < TEXT["first_k_dense_replace"]:
            yield from mlp(f"{layer}mlp.", TEXT["intermediate_size"])
        else:
            yield from experts(f"{layer}block_sparse_moe.")
    yield from residual_mixture(f"{model}output_attn")
    yield from norm(f"{model}norm", HIDDEN)
    yield from linear("language_model.lm_head", VOCABULARY, HIDDEN, 2.5)
    yield from norm("vision_tower.encoder.final_layernorm", 8)
    yield from norm("mm_projector.post_norm", HIDDEN)


def to_torch(values: mx.array) -> torch.Tensor:
    return torch.from_numpy(np.array(values))


class Target:
    """mlx-lm's model in float32, called as one of transformers' is."""

    def __init__(self, folder: Path, stream: str = "prefix") -> None:
        mx.disable_compile()
        self.model, _ = load_model(folder, strict=True)
        self.model.set_dtype(mx.float32)
        self.stream = stream
        self.tied = False  # Whether a router has nearly tied, until the caller clears it.

    def __call__(self, ids: torch.Tensor, output_hidden_states: bool = True) -> SimpleNamespace:
        """Return the logits, and the states at each boundary, the one after the last layer too."""
        mix, select = kimi_k3._attn_res_mix, kimi_k3._group_expert_select
        seen: dict[str, list[torch.Tensor]] = {"prefix": [], "attn_res": []}

        def noting_mix(blocks: Any, running_sum: mx.array, *args: Any) -> mx.array:
            mixture = mix(blocks, running_sum, *args)
            seen["prefix"].append(to_torch(running_sum))
            seen["attn_res"].append(to_torch(mixture))
            return mixture

        def noting_select(gates: mx.array, bias: mx.array, count: int, *args: Any) -> Any:
            best = to_torch(mx.sigmoid(gates) + bias).topk(count + 1).values
            self.tied |= bool((best[..., -2] - best[..., -1]).min() < routing.NEAR_TIE / 4)
            return select(gates, bias, count, *args)

        with patch.multiple(kimi_k3, _attn_res_mix=noting_mix, _group_expert_select=noting_select):
            logits = self.model(mx.array(ids.numpy()), self.model.make_cache())
        # Every second mixture is an MLP's.
        streams = {name: states[::2] for name, states in seen.items()}
        return SimpleNamespace(
            logits=to_torch(logits), hidden_states=streams[self.stream], streams=streams
        )

    def decode(self, prompt: list[int], count: int) -> tuple[list[int], torch.Tensor] | None:
        """Return greedy tokens and their log-probabilities, or None after a near tie."""
        cache, ids, tokens = self.model.make_cache(), prompt, []
        for _ in range(count):
            ids = [int(self.model(mx.array([ids]), cache)[0, -1].argmax())]
            tokens += ids
        rows = self(torch.tensor([prompt + tokens[:-1]])).logits[0, -count:]
        if self.tied or any(map(is_near_tie, rows)):
            return None
        assert rows.argmax(-1).tolist() == tokens
        return tokens, rows.log_softmax(-1).amax(-1)


def run_case(target: Target, prompt: list[int]) -> dict[str, Any] | None:
    target.tied = False
    if (decoded := target.decode(prompt, NEW_TOKENS)) is None:
        return None
    output = target(torch.tensor([prompt]))
    hidden, mixed = (
        {str(b): floats(state[0, -1]) for b, state in enumerate(output.streams[name])}
        for name in ("prefix", "attn_res")
    )
    return {
        "prompt": prompt,
        "tokens": decoded[0],
        "logprobs": floats(decoded[1]),
        "last_logits": floats(output.logits[0, -1]),
        "hidden": hidden,
        "mixed": mixed,
    }


def run_variant(edit: dict[str, Any], lacks: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        write_tensors(Path(scratch), {n: t for n, t in tensors() if not re.search(lacks, n)})
        write_config(Path(scratch), CONFIG | {"text_config": TEXT | edit})
        case = first_clear_case(
            FOLDER.name, 6, VOCABULARY, partial(run_case, Target(Path(scratch)))
        )
    return {"edit": edit, "lacks": lacks} | {k: case[k] for k in ("prompt", "tokens", "logprobs")}


def main() -> None:
    torch.set_num_threads(1)
    folder = empty_folder(FOLDER.name)
    write_tensors(folder, dict(tensors()))
    write_config(folder, CONFIG)
    run = partial(run_case, Target(folder))
    cases = [first_clear_case(folder.name, n, VOCABULARY, run) for n in PROMPT_LENGTHS]
    write_expected(folder / "expected.json", {"cases": cases})
    write_expected(folder / "variants.json", [run_variant(*variant) for variant in VARIANTS])


if __name__ == "__main__":
    main()
