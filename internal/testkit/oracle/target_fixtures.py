"""Write tiny Llama and Qwen checkpoints, and what transformers computes from them."""

import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from fixture_files import empty_folder, floats, write_config, write_expected
from greedy import decode, first_clear_case
from random_weights import randomize
from routing import without_routing_ties

PROMPT_LENGTHS = (5, 150)
NEW_TOKENS = 40
MIN_DISTINCT_TOKENS = 25  # Rules out text that falls into a short loop.

COMMON = {
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_act": "silu",
    "hidden_size": 64,
    "intermediate_size": 96,
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "vocab_size": 320,
}


@dataclass(frozen=True)
class Target:
    name: str
    config: dict[str, Any]  # In the spelling of transformers 4, which most checkpoints have.
    current_spelling: bool = False  # Keep config.json as the installed transformers writes it.
    shard_size: str = "1GB"


TARGETS = [
    Target(
        "llama",
        COMMON
        | {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "torch_dtype": "bfloat16",
            "attention_bias": False,
            "mlp_bias": False,
            "head_dim": 16,
            "num_hidden_layers": 8,  # Makes EAGLE's default taps distinct: 2, 4 and 5.
            "tie_word_embeddings": True,
            "rope_theta": 10000.0,
            # Two wavelengths are under 32 (kept), one is blended, five are over 128 (divided).
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 128,
            },
        },
    ),
    Target(
        "llama-bias",
        COMMON
        | {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "torch_dtype": "float32",
            "attention_bias": True,
            "mlp_bias": True,
            "hidden_size": 36,
            "intermediate_size": 50,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "vocab_size": 101,
            "tie_word_embeddings": False,
            "rope_theta": 10000.0,
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
    ),
    Target(
        "mistral",
        COMMON
        | {
            "architectures": ["MistralForCausalLM"],
            "model_type": "mistral",
            "torch_dtype": "bfloat16",
            "intermediate_size": 32,
            "num_hidden_layers": 8,
            "sliding_window": 24,  # No multiple of a page, and shorter than both texts.
            "tie_word_embeddings": True,
            "rope_theta": 10000.0,
        },
    ),
    Target(
        "qwen2",
        COMMON
        | {
            "architectures": ["Qwen2ForCausalLM"],
            "model_type": "qwen2",
            "torch_dtype": "float16",
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": False,
            "rope_theta": 10000.0,
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 4.0,
                "original_max_position_embeddings": 128,
            },
        },
        current_spelling=True,
        shard_size="90KB",
    ),
    Target(
        "qwen3",
        COMMON
        | {
            "architectures": ["Qwen3ForCausalLM"],
            "model_type": "qwen3",
            "torch_dtype": "bfloat16",
            "attention_bias": False,
            "head_dim": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 8,
            "max_window_layers": 8,
            "sliding_window": None,
            "use_sliding_window": False,
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": True,
            "rope_theta": 1000000,
            "rope_scaling": None,
        },
    ),
]


def cast_parameters(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Cast the weights but not the buffers: a router's correction bias is published in F32."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)


def save(target: Target, folder: Path) -> None:
    config = AutoConfig.for_model(**copy.deepcopy(target.config))
    model = AutoModelForCausalLM.from_config(config)
    randomize(model, target.name)
    cast_parameters(model, getattr(torch, target.config["torch_dtype"]))
    model.save_pretrained(folder, max_shard_size=target.shard_size)
    if not target.current_spelling:
        write_config(folder, target.config)


def load(folder: Path, loader: Any = AutoModelForCausalLM, **options: Any) -> PreTrainedModel:
    """Read a saved target in float32, so that the oracle sees just what the files hold."""
    model, report = loader.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
        **options,
    )
    if any(report.values()):
        raise RuntimeError(f"{folder.name} does not load cleanly: {report}")
    return model


@torch.no_grad()
def run_case(
    model: PreTrainedModel, prompt: list[int], new_tokens: int = NEW_TOKENS
) -> dict[str, Any] | None:
    tokens, logprobs = decode(model, prompt, new_tokens)
    if len(tokens) < new_tokens or len(set(tokens)) < min(new_tokens, MIN_DISTINCT_TOKENS):
        return None
    output = model(torch.tensor([prompt]), output_hidden_states=True)
    boundaries = output.hidden_states[:-1]  # The last entry has been through the final norm.
    return {
        "prompt": prompt,
        "tokens": tokens,
        "logprobs": floats(logprobs),
        "last_logits": floats(output.logits[0, -1]),
        "hidden": {str(b): floats(state[0, -1]) for b, state in enumerate(boundaries)},
    }


def run_cases(
    name: str, model: PreTrainedModel, lengths: tuple[int, ...] = PROMPT_LENGTHS
) -> list[dict[str, Any]]:
    run = without_routing_ties(model, partial(run_case, model))
    vocabulary = model.config.get_text_config().vocab_size
    return [first_clear_case(name, n, vocabulary, run) for n in lengths]


def write_target(target: Target) -> None:
    folder = empty_folder(target.name)
    save(target, folder)
    write_expected(folder / "expected.json", {"cases": run_cases(target.name, load(folder))})


def main() -> None:
    torch.set_num_threads(1)
    for target in TARGETS:
        write_target(target)


if __name__ == "__main__":
    main()
