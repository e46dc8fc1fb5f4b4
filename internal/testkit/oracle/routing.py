"""Ask transformers' routers about given logits, and keep near ties in routing out of fixtures."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from greedy import Case

NEAR_TIE = 5e-4  # In a router's logits.
ROUTERS = (".mlp.gate", ".block_sparse_moe.router", ".mlp.router")


@torch.no_grad()
def route(router: torch.nn.Module, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's experts, in ascending order, and their weights."""
    probe = copy.deepcopy(router)
    probe.hidden_dim = router.num_experts
    probe.weight = torch.nn.Parameter(torch.eye(router.num_experts))
    if getattr(router, "bias", None) is not None:  # The logits have it already.
        probe.bias = None
    _, weights, experts = probe.forward(logits)
    experts, order = experts.sort()
    return experts, weights.gather(1, order)


def is_near_tie(router: torch.nn.Module, logits: torch.Tensor) -> bool:
    """Report whether nudging any one logit changes a row's experts."""
    nudges = NEAR_TIE * torch.eye(router.num_experts)
    nudged = logits + torch.cat([nudges, -nudges])[:, None]
    experts, _ = route(router, nudged.flatten(0, 1))
    by_nudge = experts.unflatten(0, nudged.shape[:2])
    return bool((by_nudge != by_nudge[0]).any())


def without_routing_ties(
    model: torch.nn.Module, run: Callable[[list[int]], Case | None]
) -> Callable[[list[int]], Case | None]:
    """Wrap run so that it also refuses a prompt on which a router of the model nearly ties."""
    routers = [module for name, module in model.named_modules() if name.endswith(ROUTERS)]

    def checked(prompt: list[int]) -> Case | None:
        seen: dict[torch.nn.Module, list[torch.Tensor]] = {router: [] for router in routers}

        def keep_logits(router: torch.nn.Module, _: Any, output: Any) -> None:
            seen[router].append(output[0])

        hooks = [router.register_forward_hook(keep_logits) for router in routers]
        case = run(prompt)
        for hook in hooks:
            hook.remove()
        tied = any(is_near_tie(router, torch.cat(logits)) for router, logits in seen.items())
        return None if tied else case

    return checked
