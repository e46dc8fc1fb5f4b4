"""Stand-ins for the data loaders that the EAGLE trainers import but a forward pass never calls."""

import sys
from unittest.mock import MagicMock

DATA_LOADERS = (
    "nemo_automodel.components.datasets.llm.packed_sequence",
    "speculators.train.data",
)


def install() -> None:
    """Let speculators and nemo_automodel be imported without their training dependencies."""
    for name in DATA_LOADERS:
        sys.modules.setdefault(name, MagicMock(name=name))
