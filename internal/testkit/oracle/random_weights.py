"""Random weights under which a tiny model's output depends on all of its arithmetic."""

import math
import zlib

import torch


def seeded(name: str) -> torch.Generator:
    """Return a generator seeded by name, so that no fixture depends on those made before it."""
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


@torch.no_grad()
def randomize(model: torch.nn.Module, seed: str) -> None:
    """Replace every parameter: fresh models have unit norms and zero biases, which hide bugs."""
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=seeded(f"{seed}/{name}"))
        if name.endswith(".bias"):
            parameter.copy_(0.05 * noise)
        elif name == "model.norm.weight":
            # Mixed signs stop a tied head from predicting its own input for ever.
            parameter.copy_(1 + 0.25 * noise)
            parameter[::2] *= -1
        elif parameter.dim() == 1:
            parameter.copy_(1 + 0.25 * noise)
        else:
            parameter.copy_(_gain(name) / math.sqrt(parameter.shape[-1]) * noise)
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.copy_(0.15 * torch.randn(buffer.shape, generator=seeded(f"{seed}/{name}")))


def cast_parameters(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Cast the weights alone: Module.to would round the rotary frequencies as well."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)


def _gain(name: str) -> float:
    """Return the standard deviation of a matrix's outputs, for inputs of unit size."""
    match name.split(".")[-2]:
        case "embed_tokens" | "lm_head":
            return 2.5  # Spreads the logits.
        case "q_proj" | "q_b_proj":
            return 2.0  # Keeps attention far from uniform.
        case "o_proj":
            return 0.4  # Keeps the context's average from drowning out the latest token.
        case _:
            return 1.0
