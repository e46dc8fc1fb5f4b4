"""Time Kimi's tower and projector in PyTorch, in BF16 on the CPU, with made-up weights.

The first run writes the weights to the folder, for BenchmarkTower to read.
"""

import argparse
import math
import time
from pathlib import Path

import torch
from transformers import Kimi_K25Config
from transformers.models.kimi_k25 import modeling_kimi_k25 as kimi

from fixture_files import write_config, write_tensors

CONFIG = {"model_type": "kimi_k25", "text_config": {"hidden_size": 7168}, "vision_config": {}}
HIDDEN, WIDTH, LAYERS, PATCH, MERGE = 1152, 4304, 27, 14, 2


def made_up(*shape: int) -> torch.Tensor:
    return (torch.randn(shape) / math.sqrt(shape[-1])).to(torch.bfloat16)


def write_tower(folder: Path) -> None:
    joined = MERGE * MERGE * HIDDEN
    modules: dict[str, tuple[int, ...]] = {
        "vision_tower.patch_embed.proj": (HIDDEN, 3, PATCH, PATCH),
        "vision_tower.encoder.final_layernorm": (HIDDEN,),
        "mm_projector.pre_norm": (HIDDEN,),
        "mm_projector.proj.0": (joined, joined),
        "mm_projector.proj.2": (7168, joined),
    }
    block = {"norm0": (HIDDEN,), "wqkv": (3 * HIDDEN, HIDDEN), "wo": (HIDDEN, HIDDEN)}
    block |= {"norm1": (HIDDEN,), "mlp.fc0": (WIDTH, HIDDEN), "mlp.fc1": (HIDDEN, WIDTH)}
    for layer in range(LAYERS):
        modules |= {f"vision_tower.encoder.blocks.{layer}.{n}": s for n, s in block.items()}
    tensors = {"vision_tower.patch_embed.pos_emb.weight": made_up(64, 64, HIDDEN)}
    for name, shape in modules.items():
        tensors[f"{name}.weight"] = made_up(*shape) + (len(shape) == 1)
        tensors[f"{name}.bias"] = made_up(shape[0])
    folder.mkdir(parents=True)
    write_tensors(folder, tensors)
    write_config(folder, CONFIG)


def build() -> tuple[torch.nn.Module, torch.nn.Module]:
    config = Kimi_K25Config()
    config.vision_config._attn_implementation = "sdpa"
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("meta"):
        parts = (
            kimi.Kimi_K25VisionModel(config.vision_config),
            kimi.Kimi_K25MultimodalProjection(config),
        )
    noise = made_up(1 << 15, HIDDEN).flatten()
    for part in parts:
        for name, values in [
            *part.to_empty(device="cpu").named_parameters(),
            *part.named_buffers(),
        ]:
            values.data.copy_(noise[: values.numel()].view_as(values) + ("norm" in name))
    return parts


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", nargs="*", help="such as 640x480, within the limit on patches")
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        write_tower(arguments.folder)
    tower, projector = build()
    for size in arguments.sizes:
        cols, rows = (MERGE * math.ceil(int(side) / (MERGE * PATCH)) for side in size.split("x"))
        pixels = torch.randn(rows * cols, 3, PATCH, PATCH)
        start = time.perf_counter()
        projector(tower(pixels, grid_thw=torch.tensor([[1, rows, cols]])).pooler_output)
        print(f"{size}: {time.perf_counter() - start:.2f} s on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
