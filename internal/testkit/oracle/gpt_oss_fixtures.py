"""Write two tiny gpt-oss checkpoints: one in the published MXFP4, and one as transformers saves."""

import copy
import math
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, Mxfp4Config, PreTrainedModel

import target_fixtures
from fixture_files import TESTDATA, empty_folder, write_config, write_expected, write_tensors
from random_weights import cast_parameters, randomize, seeded

GROUP = 32
QUANTIZATION = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}

PUBLISHED = target_fixtures.COMMON | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "attention_bias": True,
    "head_dim": 16,
    "intermediate_size": 5 * GROUP,  # Neither 2 nor 4 ranks can have equal numbers of groups.
    "layer_types": ["sliding_attention", "full_attention", "full_attention", "sliding_attention"],
    "num_attention_heads": 8,
    "num_experts_per_tok": 3,
    "num_hidden_layers": 4,
    "num_local_experts": 6,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 4.0,
        "beta_fast": 8.0,
        "beta_slow": 1.0,
        "original_max_position_embeddings": 128,
        "truncate": False,
    },
    "rope_theta": 5000,
    "sliding_window": 20,
    "swiglu_alpha": 1.4,
    "swiglu_limit": 1.5,
    "tie_word_embeddings": False,
}

# This one keeps the defaults for the rotary embedding, the windows and the activation.
SAVED = {
    "model_type": "gpt_oss",
    "head_dim": 8,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "num_local_experts": 3,
    "vocab_size": 320,
}


@torch.no_grad()
def new_model(name: str, config: dict[str, Any], expert_gain: float) -> PreTrainedModel:
    """Return a BF16 model whose matrices have few values, so that its file compresses well."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy.deepcopy(config)))
    randomize(model, name)
    for key, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=seeded(f"{name}/{key}/own"))
        if key.endswith("sinks"):
            parameter.copy_(4 + 2 * noise)  # About as large as the best score.
        elif key.endswith(("router.bias", "_proj_bias")):
            parameter.copy_((0.0625 if "down" in key else 0.25) * noise.round())
        elif parameter.dim() == 3:
            gain = expert_gain if key.endswith("gate_up_proj") else 1 / expert_gain**2
            parameter.copy_(gain / math.sqrt(parameter.shape[1]) * noise.round())
        elif parameter.dim() == 2 and "router" not in key:
            parameter.copy_(parameter.std() * noise.round())
    cast_parameters(model, torch.bfloat16)
    return model


def packed(name: str, stack: torch.Tensor) -> dict[str, torch.Tensor]:
    """Return random MXFP4 in place of a transposed stack. Its blocks come from a small pool."""
    experts, inputs, outputs = stack.shape
    generator, groups = seeded(name), (experts, outputs, inputs // GROUP)
    pool = torch.randint(256, (24, GROUP // 2), generator=generator, dtype=torch.uint8)
    blocks = pool[torch.randint(len(pool), groups, generator=generator)]
    exponent = 127 + math.floor(math.log2(float(stack.float().std()) / 3))
    scales = torch.randint(exponent, exponent + 2, groups, generator=generator, dtype=torch.uint8)
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}


def load_published() -> PreTrainedModel:
    """Have transformers dequantize the published layout."""
    options = Mxfp4Config(dequantize=True)  # type: ignore[no-untyped-call]
    model = target_fixtures.load(TESTDATA / "gpt-oss", quantization_config=options)
    cast_parameters(model, torch.float32)
    return model


def write_published() -> None:
    folder = empty_folder("gpt-oss")
    tensors: dict[str, torch.Tensor] = {}
    for key, tensor in new_model(folder.name, PUBLISHED, 1.5).state_dict().items():
        tensors |= packed(key, tensor) if tensor.dim() == 3 else {key: tensor}
    write_tensors(folder, tensors)
    write_config(folder, PUBLISHED | {"quantization_config": QUANTIZATION})
    cases = target_fixtures.run_cases(folder.name, load_published())
    write_expected(folder / "expected.json", {"cases": cases})


def write_saved() -> None:
    folder = empty_folder("gpt-oss-bf16")
    new_model(folder.name, SAVED, 5).save_pretrained(folder)
    cases = target_fixtures.run_cases(folder.name, target_fixtures.load(folder))
    write_expected(folder / "expected.json", {"cases": cases})


def main() -> None:
    torch.set_num_threads(1)
    write_published()
    write_saved()


if __name__ == "__main__":
    main()
