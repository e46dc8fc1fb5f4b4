"""Write tiny Qwen3.5 checkpoints with trained MTP layers, and what they compute."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import parametrize
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedModel

import eagle_chain
import mtp_fixtures
import target_fixtures
import trainer_stubs
from fixture_files import empty_folder, floats, write_config, write_expected, write_tensors
from greedy import decode, first_clear_case
from random_weights import randomize, seeded
from routing import without_routing_ties

trainer_stubs.install()

from speculators.convert.mtp.converter import (  # noqa: E402
    MTP_EXACT_REMAP,
    MTP_PREFIX_REMAP,
    MTPConverter,
)
from speculators.models.mtp.model_definitions import mtp_model_classes  # noqa: E402

# The first two are shorter than a convolution, and the last spans two of transformers' chunks.
PROMPT_LENGTHS = (1, 2, 70)
NEW_TOKENS, EDIT_NEW_TOKENS = 32, 6

TEXT: dict[str, Any] = {
    "attention_bias": False,
    "attn_output_gate": True,
    "dtype": "bfloat16",
    "eos_token_id": 2,
    "hidden_act": "silu",
    "hidden_size": 32,
    "mamba_ssm_dtype": "float32",
    "max_position_embeddings": 4096,
    "mlp_only_layers": [],
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "rms_norm_eps": 1e-3,  # Large, so that it shows in the norms over heads.
    "vocab_size": 128,
}
ROPE = {
    "mrope_interleaved": True,
    "mrope_section": [3, 3, 2],
    "partial_rotary_factor": 0.25,
    "rope_theta": 2000,
    "rope_type": "default",
}
LINEAR, FULL = "linear_attention", "full_attention"

DENSE = TEXT | {
    "full_attention_interval": 3,
    "head_dim": 256,
    "intermediate_size": 64,
    "layer_types": [LINEAR, LINEAR, FULL, LINEAR],
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 4,
    "num_key_value_heads": 1,
    "rope_parameters": ROPE,
    "tie_word_embeddings": True,
}
SPARSE = TEXT | {
    "attention_bias": True,
    "head_dim": 32,
    "layer_types": [LINEAR, FULL, LINEAR],
    "linear_conv_kernel_dim": 3,
    "linear_key_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_value_head_dim": 32,
    "moe_intermediate_size": 64,
    "num_attention_heads": 4,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 3,
    "num_key_value_heads": 2,
    "rope_parameters": ROPE | {"partial_rotary_factor": 0.5},
    "shared_expert_intermediate_size": 128,
}
VISION = {
    "depth": 1,
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_heads": 1,
    "num_position_embeddings": 4,
    "out_hidden_size": 32,
    "patch_size": 1,
}

# Each replaces keys of the dense model's text_config. None removes one.
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
PLAIN = {"rope_type": "default", "rope_theta": 2000}
EDITS: list[dict[str, Any]] = [
    {"rope_parameters": ROPE | YARN},
    {"rope_parameters": PLAIN},
    {"rope_parameters": PLAIN, "partial_rotary_factor": 0.5},
    {"partial_rotary_factor": 0.5},
    {"rope_parameters": ROPE | {"partial_rotary_factor": 1.0}},
    {"rope_parameters": None},
    {"layer_types": None},
]


def whole_config(text: dict[str, Any]) -> dict[str, Any]:
    sparse = "num_experts" in text
    kind = "qwen3_5_moe" if sparse else "qwen3_5"
    return {
        "architectures": [f"Qwen3_5{'Moe' if sparse else ''}ForConditionalGeneration"],
        "model_type": kind,
        "text_config": text | {"model_type": f"{kind}_text"},
        "tie_word_embeddings": text.get("tie_word_embeddings", False),
        "vision_config": VISION | {"model_type": kind},
    }


class Coarse(torch.nn.Module):
    """Round a matrix to five values, which compress well, and let its gradient through."""

    def __init__(self, matrix: torch.Tensor) -> None:
        super().__init__()
        self.step = float(torch.tensor(1.25 * matrix.std().item()).bfloat16())

    def forward(self, matrix: torch.Tensor) -> torch.Tensor:
        rounded = (matrix / self.step).round().clamp(-2, 2) * self.step + 0.0
        return rounded.detach() + (matrix - matrix.detach())


@torch.no_grad()
def initialize(model: torch.nn.Module, seed: str) -> None:
    """Draw every weight. The norms that add 1 lose it here."""
    randomize(model, seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=seeded(f"{seed}/delta/{name}"))
        if "visual" in name:
            parameter.zero_()
        elif name.endswith("A_log"):  # From a decay over about a hundred tokens to one over one.
            parameter.copy_(torch.linspace(-4, 0.5, len(parameter)) + 0.25 * noise)
        elif name.endswith("dt_bias"):
            parameter.copy_(noise - 1)
        elif name.endswith("norm.weight") and "linear_attn" not in name:
            if name.endswith("language_model.norm.weight"):
                parameter[::2] *= -1  # So that a tied head does not repeat its input.
            parameter.sub_(1)
        elif parameter.dim() > 1 and "conv1d" not in name:
            if "out_proj" in name or "down_proj" in name:
                parameter.mul_(0.4)  # So that one layer can learn to guess the model.
            parameter.copy_(Coarse(parameter)(parameter))


def stored(name: str, tensor: torch.Tensor) -> torch.Tensor:
    exact = name.endswith(("A_log", "linear_attn.norm.weight"))
    return tensor.detach().to(torch.float32 if exact else torch.bfloat16).clone()


def load(folder: Path) -> PreTrainedModel:
    return target_fixtures.load(folder, AutoModelForImageTextToText).requires_grad_(False)


class Predictor(torch.nn.Module):
    """speculators' MTP layer, with the members that mtp_fixtures asks of transformers' own."""

    def __init__(self, target: PreTrainedModel) -> None:
        super().__init__()
        layer = mtp_model_classes[target.config.model_type].first_layer_class(target.config)
        self.layers, self.shared_head = torch.nn.ModuleList([layer]), target.lm_head
        self.embed_tokens, self.rotary = target.model.embed_tokens, target.model.rotary_emb

    def forward_layer(
        self, _: int, states: torch.Tensor, positions: torch.Tensor, *_mask: Any, input_ids: Any
    ) -> torch.Tensor:
        causal = torch.full((positions.shape[1],) * 2, -torch.inf).triu(1)[None, None]
        turns = self.rotary(states, positions)
        return self.layers[0](states, self.embed_tokens(input_ids), causal, positions, turns)


def train(mtp: Predictor, target: PreTrainedModel) -> None:
    matrices = [
        (module, name)
        for module in mtp.layers.modules()
        for name, parameter in module.named_parameters(recurse=False)
        if parameter.dim() > 1
    ]
    for module, name in matrices:
        parametrize.register_parametrization(module, name, Coarse(getattr(module, name)))

    mtp_fixtures.train(mtp, target)
    for module, name in matrices:
        parametrize.remove_parametrizations(module, name)


def published_mtp(mtp: Predictor) -> dict[str, torch.Tensor]:
    """Return the layer under Qwen's names. Unlike the model's, its experts are not stacked."""
    renames = [*MTP_EXACT_REMAP.items(), *MTP_PREFIX_REMAP]
    tensors: dict[str, torch.Tensor] = {}
    for key, tensor in mtp.layers.state_dict(prefix="mtp_layers.").items():
        name = next(key.replace(own, qwen) for qwen, own in renames if key.startswith(own))
        tensors |= mtp_fixtures.unstacked(name, tensor)
    return {name: stored(name, tensor) for name, tensor in tensors.items()}


def add_mtp(folder: Path, tensors: dict[str, torch.Tensor]) -> None:
    """Train the layer, and record its rounds as speculators reads it back from the checkpoint."""
    target = target_fixtures.load(folder).requires_grad_(False)
    mtp = Predictor(target).eval()
    initialize(mtp.layers, f"{folder.name}/mtp")
    train(mtp, target)
    layer = published_mtp(mtp)
    write_tensors(folder, tensors | layer)

    read = MTPConverter._fuse_moe_experts({MTPConverter._remap_key(n): t for n, t in layer.items()})
    mtp.layers.load_state_dict({n.removeprefix("mtp_layers."): t for n, t in read.items()})
    both = torch.nn.ModuleList([target, mtp.layers])
    run = without_routing_ties(both, partial(mtp_fixtures.run_case, mtp, target, lengths=3))
    vocabulary, lengths = target.config.vocab_size, eagle_chain.PROMPT_LENGTHS
    cases = [first_clear_case(folder.name, n, vocabulary, run) for n in lengths]
    write_expected(folder / "mtp.json", {"cases": cases})


def record_edits(folder: Path, text: dict[str, Any], prompt: list[int]) -> None:
    cases = []
    for edit in EDITS:
        write_config(
            folder, whole_config({k: v for k, v in (text | edit).items() if v is not None})
        )
        tokens, logprobs = decode(load(folder), prompt, EDIT_NEW_TOKENS)
        cases.append(
            {"edit": edit, "prompt": prompt, "tokens": tokens, "logprobs": floats(logprobs)}
        )
    write_config(folder, whole_config(text))
    write_expected(folder / "edits.json", cases)


def write(name: str, text: dict[str, Any]) -> None:
    folder = empty_folder(name)
    write_config(folder, whole_config(copy.deepcopy(text)))
    model = AutoModelForImageTextToText.from_config(
        AutoConfig.from_pretrained(folder), dtype=torch.float32
    )
    initialize(model, name)
    tensors = {n: stored(n, parameter) for n, parameter in model.named_parameters()}
    write_tensors(folder, tensors)

    model = load(folder)
    case = partial(target_fixtures.run_case, model, new_tokens=NEW_TOKENS)
    run = without_routing_ties(model, case)
    cases = [first_clear_case(name, n, text["vocab_size"], run) for n in PROMPT_LENGTHS]
    write_expected(folder / "expected.json", {"cases": cases})
    if text is DENSE:
        record_edits(folder, text, cases[-1]["prompt"])
    add_mtp(folder, tensors)


def main() -> None:
    torch.set_num_threads(1)
    write("qwen3.5", DENSE)
    write("qwen3.5-moe", SPARSE)


if __name__ == "__main__":
    main()
