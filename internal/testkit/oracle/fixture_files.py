"""Where the model fixtures live, and how their files are written."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

TESTDATA = Path(__file__).resolve().parent.parent / "fixture" / "testdata"


def empty_folder(name: str) -> Path:
    """Return the named fixture's folder, emptied so that no stale file survives."""
    folder = TESTDATA / name
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def floats(tensor: torch.Tensor) -> list[Any]:
    """Return nested lists of the shortest decimals that read back as the same float32 values."""
    if tensor.dim() > 1:
        return [floats(row) for row in tensor]
    return [float(str(value)) for value in tensor.detach().float().numpy()]


def write_expected(path: Path, value: Any) -> None:
    """Write an oracle's results as compact JSON."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


def write_config(folder: Path, config: dict[str, Any]) -> None:
    """Write config.json with its fields spelled exactly as given."""
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def write_tensors(folder: Path, tensors: dict[str, torch.Tensor]) -> None:
    """Write model.safetensors with the metadata that published checkpoints carry."""
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
