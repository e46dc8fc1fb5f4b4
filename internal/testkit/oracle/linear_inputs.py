"""Watch or replace the inputs of a model's linear layers, routed experts included."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Edit(layer's name, input) returns the input to use.
Edit = Callable[[str, torch.Tensor], torch.Tensor]


class LinearInputs(TorchFunctionMode):
    """A context in which edit sees the input of every product with one of the given weights.

    transformers keeps routed experts in stacked tensors, so they have no modules to hook. A weight
    is known by its first row instead, and an expert's fused gate and up goes by the gate's name.
    """

    def __init__(self, weights: Mapping[str, torch.Tensor], edit: Edit) -> None:
        super().__init__()
        self.names = {_first_row(weight): name for name, weight in weights.items()}
        if len(self.names) < len(weights):
            raise ValueError("two weights have the same first row")
        self.edit = edit

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and (name := self.names.get(_first_row(args[1]))):
            args = (self.edit(name, args[0]), *args[1:])
        return func(*args, **(kwargs or {}))


def _first_row(weight: torch.Tensor) -> tuple[float, ...]:
    return tuple(weight[0].tolist())
