"""Record what transformers generates from the tiny targets when their configs are edited."""

import copy
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import Kimi_K25ForConditionalGeneration

import greedy
import kimi_fixtures
import target_fixtures
from fixture_files import TESTDATA, write_config, write_expected, write_tensors

Edit = dict[str, Any]

# As a value, this removes the key. A key with dots is a path through nested objects.
ABSENT = "<absent>"
STEPS = 4
PROMPT = [5 + 4 * i for i in range(28)]

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LINEAR = {"rope_type": "linear", "factor": 2.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 8}
FULL, SLIDING = "full_attention", "sliding_attention"

IGNORED_KEYS: list[tuple[str, Edit]] = [
    ("qwen3", {"rope_scaling": YARN | {"attn_factor": 0.87, "low_freq_factor": "none"}}),
    ("qwen3", {"rope_scaling": LINEAR | {"alpha": 3, "attention_factor": 2.0}}),
    ("qwen3", {"rope_scaling": {"factor": 4.0}}),
    ("qwen3", {"rope_scaling": {"rope_type": "default", "mrope_section": [4, 6, 6]}}),
    ("qwen3", {"partial_rotary_factor": 0.5}),
    ("qwen3", {"rope_parameters": {"rope_theta": 500.0, "partial_rotary_factor": 0.5}}),
    ("qwen3", {"mlp_bias": True}),
    ("qwen3", {"rope_theta": ABSENT, "Rope_Theta": 500.0, "RMS_NORM_EPS": 0.5}),
    ("qwen3", {"bits": 8, "quantization": "int8"}),
    ("qwen2", {"mlp_bias": True, "attention_bias": True}),
    ("qwen2", {"layer_types": ["attention", "attention"]}),
    ("qwen3-moe", {"mlp_bias": True, "scoring_func": "sigmoid", "routed_scaling_factor": 3.0}),
    ("llama", {"rope_scaling.attention_factor": 2.0, "rope_scaling.truncate": None}),
    ("deepseek", {"scoring_func": "softmax", "topk_method": "greedy", "mlp_bias": True}),
    ("deepseek", {"moe_layer_freq": 2}),
    ("deepseek", {"rope_scaling.type": "default"}),
    ("kimi-linear", {"linear_attn_config.novel": 1, "rope_interleave": False}),
    ("kimi-linear", {"moe_layer_freq": 2, "mlp_bias": True}),
]

KEYS_GIVEN_TWICE: list[tuple[str, Edit]] = [
    ("qwen2", {"rope_theta": 500.0}),
    ("qwen2", {"rope_theta": 500.0, "rope_parameters.rope_theta": ABSENT}),
    ("qwen2", {"rope_scaling": LINEAR, "rope_parameters.rope_theta": 500.0}),
    ("qwen2", {"rope_scaling": LINEAR, "rope_theta": 500.0}),
    ("qwen2", {"rope_scaling": {"factor": 2.0}}),
    ("qwen2", {"rope_scaling": {}}),
    ("qwen2", {"rope_scaling": YARN, "rope_parameters.attention_factor": 2.0}),
    ("qwen2", {"rope_parameters.type": "linear"}),
    ("qwen2", {"original_max_position_embeddings": 32}),
    ("qwen2", {"partial_rotary_factor": 0.5, "rope_parameters.partial_rotary_factor": 1.0}),
    ("llama", {"rope_scaling.rope_theta": 500.0}),
    ("llama", {"original_max_position_embeddings": 32}),
    ("qwen3", {"architectures": ["LlamaForCausalLM"]}),
    ("qwen3-moe", {"num_experts": 9, "num_local_experts": 5}),
    ("deepseek", {"n_routed_experts": 16, "num_local_experts": 8}),
    ("deepseek", {"rope_scaling.rope_type": "linear"}),
    ("kimi", {"rope_theta": 500.0, "rms_norm_eps": 0.5, "rope_scaling": LINEAR}),
    ("kimi", {"text_config.tie_word_embeddings": True}),
    ("kimi-linear", {"norm_topk_prob": False, "num_experts_per_tok": 1, "n_group": 5}),
    ("kimi-linear", {"moe_renormalize": ABSENT, "norm_topk_prob": False}),
    ("kimi-linear", {"num_experts_per_token": ABSENT, "num_experts_per_tok": 3}),
    ("kimi-linear", {"num_experts": ABSENT, "num_local_experts": 5, "n_shared_experts": 4}),
    ("kimi-linear", {"max_position_embeddings": 16, "linear_num_heads": 2}),
]

DEFAULTS: list[tuple[str, Edit]] = [
    ("qwen2", {"rope_parameters.factor": None, "max_position_embeddings": 1024}),
    ("qwen2", {"rope_parameters.original_max_position_embeddings": ABSENT}),
    ("qwen3", {"rope_scaling": {"type": "yarn", "factor": 2}, "max_position_embeddings": ABSENT}),
    ("kimi-linear", {"rms_norm_eps": ABSENT}),
]

GPT_OSS: list[Edit] = [
    dict.fromkeys(["rope_parameters", "swiglu_alpha", "swiglu_limit", "rms_norm_eps"], ABSENT),
    {"rope_parameters": None, "rope_scaling": None, "rope_theta": 500.0},
    {"rope_parameters.rope_theta": ABSENT, "rope_parameters.truncate": ABSENT},
    {"rope_scaling": LINEAR},
    {"layer_types": ABSENT, "sliding_window": 8},
    {"hidden_act": "gelu", "experts_per_token": 1, "attention_bias": ABSENT},
    {"num_experts": 3, "num_local_experts": 7},
]
DEFAULTS += [("gpt-oss-bf16", edit) for edit in GPT_OSS]

# These lose their lm_head, so that tying shows.
TIED: list[tuple[str, Edit]] = [
    ("kimi", {"tie_word_embeddings": ABSENT}),
    ("kimi", {"tie_word_embeddings": True}),
]

WINDOWS: list[tuple[str, Edit]] = [
    ("qwen2", WINDOW | {"max_window_layers": 0}),
    ("qwen2", WINDOW | {"layer_types": [FULL, SLIDING]}),
    ("qwen2", WINDOW | {"layer_types": ABSENT, "max_window_layers": 1}),
    ("qwen2", WINDOW | {"layer_types": ABSENT, "max_window_layers": ABSENT}),
    ("qwen3", WINDOW),
    ("qwen3", WINDOW | {"max_window_layers": 7}),
    ("qwen3", WINDOW | {"max_window_layers": 0, "sliding_window": None}),
    ("qwen3", WINDOW | {"max_window_layers": 0, "sliding_window": 512}),
    ("qwen3", WINDOW | {"max_window_layers": 0, "use_sliding_window": False}),
    ("qwen3", {"sliding_window": 8, "max_window_layers": 0, "use_sliding_window": ABSENT}),
    ("qwen3", {"attention_chunk_size": 8}),
    ("qwen3-moe", WINDOW),
    ("qwen3-moe", WINDOW | {"layer_types": [FULL] * 4}),
    ("qwen3-moe", WINDOW | {"max_window_layers": 0, "sliding_window": None}),
    ("qwen3-moe", WINDOW | {"max_window_layers": 0, "use_sliding_window": False}),
    ("mistral", {"sliding_window": None}),
    ("mistral", {"sliding_window": ABSENT}),
    ("mistral", {"sliding_window": 8, "use_sliding_window": False, "attention_bias": True}),
    ("mistral", {"sliding_window": 2}),  # At 1, a slice in its cache keeps every token.
    ("mistral", {"sliding_window": 8, "head_dim": 16, "layer_types": [SLIDING, FULL] * 4}),
    ("llama", {"use_sliding_window": True}),
    ("llama", {"sliding_window": 8}),
    ("llama", {"sliding_window": 8, "layer_types": [FULL] * 8}),
    ("llama", {"sliding_window": 8, "layer_types": [SLIDING] * 8}),
    ("llama", {"attention_chunk_size": 8}),
    ("deepseek", {"sliding_window": 8}),
    ("kimi", {"sliding_window": 8}),
    ("kimi", {"text_config.sliding_window": 8}),
    ("kimi-linear", WINDOW),
]


def edited(config: dict[str, Any], edit: Edit) -> dict[str, Any]:
    config = copy.deepcopy(config)
    for path, value in edit.items():
        *parents, key = path.split(".")
        holder = config
        for parent in parents:
            holder = holder[parent]
        holder[key] = copy.deepcopy(value)
        if value == ABSENT:
            del holder[key]
    return config


def generate(name: str, edit: Edit, tied: bool = False) -> dict[str, Any]:
    """Return the greedy tokens and their log-probabilities under the edited config."""
    config = edited(json.loads((TESTDATA / name / "config.json").read_text()), edit)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(TESTDATA / name, Path(temporary) / name))
        if tied:
            tensors = load_file(TESTDATA / name / "model.safetensors")
            write_tensors(folder, {k: v for k, v in tensors.items() if "lm_head" not in k})
        if name == "kimi":
            respelled = kimi_fixtures.transformers_config().to_dict()
            config |= {key: respelled[key] for key in ("vision_config", "projection_hidden_size")}
            write_config(folder, config)
            model = target_fixtures.load(folder, Kimi_K25ForConditionalGeneration)
        else:
            write_config(folder, config)
            model = target_fixtures.load(folder)
        tokens, logprobs = greedy.decode(model, PROMPT, STEPS)
    if len(tokens) < 2:  # The second is the first to come from the cache.
        raise RuntimeError(f"{name} with {edit} meets a near tie too soon")
    return {"prompt": PROMPT, "tokens": tokens, "logprobs": logprobs.tolist()}


def main() -> None:
    torch.set_num_threads(1)
    cases = []
    for name, edit in IGNORED_KEYS + KEYS_GIVEN_TWICE + DEFAULTS:
        cases.append({"model": name, "edit": edit} | generate(name, edit))
    for name, edit in TIED:
        cases.append({"model": name, "edit": edit, "tied": True} | generate(name, edit, True))
    for name, edit in WINDOWS:
        output = generate(name, edit)
        windowed = output != generate(name, {})
        cases.append({"model": name, "edit": edit, "windowed": windowed} | output)
    write_expected(TESTDATA / "config-edits.json", cases)


if __name__ == "__main__":
    main()
