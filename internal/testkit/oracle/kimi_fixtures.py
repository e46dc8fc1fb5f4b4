"""Write a tiny Kimi-K2.5 checkpoint, and what transformers computes from its text model."""

import copy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import Kimi_K25Config, Kimi_K25ForConditionalGeneration, PreTrainedModel

import target_fixtures
from fixture_files import TESTDATA, empty_folder, write_config, write_expected, write_tensors
from random_weights import randomize

FOLDER = TESTDATA / "kimi"

TEXT_CONFIG: dict[str, Any] = target_fixtures.COMMON | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "kimi_k2",
    "attention_bias": False,
    "tie_word_embeddings": False,
    "num_hidden_layers": 5,
    "num_nextn_predict_layers": 0,
    "rms_norm_eps": 1e-2,  # Large, so that it shows in the latent norms, which must use 1e-6.
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 8,
    "first_k_dense_replace": 1,
    "intermediate_size": 64,
    "moe_layer_freq": 1,
    "moe_intermediate_size": 32,
    "n_routed_experts": 6,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "n_group": 1,
    "topk_group": 1,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.827,
    "rope_theta": 50000.0,
    # One frequency is kept, one is blended, two are divided.
    "rope_scaling": {
        "type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 128,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
}

CONFIG: dict[str, Any] = {
    "architectures": ["KimiK25ForConditionalGeneration"],
    "model_type": "kimi_k25",
    "dtype": "bfloat16",
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "tie_word_embeddings": False,
    "text_config": TEXT_CONFIG | {"dtype": "bfloat16"},
    "vision_config": {
        "patch_size": 2,
        "init_pos_emb_height": 2,
        "init_pos_emb_width": 2,
        "init_pos_emb_time": 4,
        "vt_hidden_size": 8,
        "vt_intermediate_size": 12,
        "vt_num_attention_heads": 2,
        "vt_num_hidden_layers": 1,
        "merge_kernel_size": [2, 2],
        "mm_hidden_size": 8,
        "mm_projector_type": "patchmerger",
        "text_hidden_size": TEXT_CONFIG["hidden_size"],
    },
}

# From the prefixes that save_pretrained writes to those that Moonshot publishes.
PUBLISHED_PREFIXES = {
    "language_model.model.blocks.": "language_model.model.layers.",
    "model.mm_projector.": "mm_projector.",
    "vision_tower.encoder.patch_embed.": "vision_tower.patch_embed.",
}


def transformers_config(published: dict[str, Any] = CONFIG) -> Kimi_K25Config:
    """Respell the vision keys: transformers ignores the published ones."""
    fields = copy.deepcopy(published)
    vision = fields["vision_config"]
    fields["projection_hidden_size"] = vision["mm_hidden_size"]
    fields["vision_config"] = {
        key.removeprefix("vt_").removeprefix("init_"): value for key, value in vision.items()
    }
    return Kimi_K25Config(**fields)


def published_name(name: str) -> str:
    for saved, published in PUBLISHED_PREFIXES.items():
        if name.startswith(saved):
            return published + name.removeprefix(saved)
    return name


def read_tensors(folder: Path) -> dict[str, torch.Tensor]:
    return {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}


def save(folder: Path) -> None:
    model = Kimi_K25ForConditionalGeneration(transformers_config())
    randomize(model, folder.name)
    target_fixtures.cast_parameters(model, torch.bfloat16)
    model.save_pretrained(folder)
    write_tensors(folder, {published_name(name): t for name, t in read_tensors(folder).items()})
    write_config(folder, CONFIG)


def load(folder: Path) -> PreTrainedModel:
    """Read this model's unquantized weights in float32."""
    config = transformers_config()
    return target_fixtures.load(folder, Kimi_K25ForConditionalGeneration, config=config)


def main() -> None:
    torch.set_num_threads(1)
    folder = empty_folder(FOLDER.name)
    save(folder)
    cases = target_fixtures.run_cases(folder.name, load(folder))
    write_expected(folder / "expected.json", {"cases": cases})


if __name__ == "__main__":
    main()
