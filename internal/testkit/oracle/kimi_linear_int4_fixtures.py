"""Write the tiny Kimi-Linear as cyankiwi publishes it: routed experts in INT4, the rest in BF16."""

import shutil
import tempfile
from pathlib import Path

import torch

import kimi_linear_fixtures
from ct_layer import CompressedLayer
from fixture_files import empty_folder, write_config, write_tensors
from kimi_fixtures import read_tensors
from kimi_int4_fixtures import QUANTIZATION, SCHEME, dequantize


def main() -> None:
    torch.set_num_threads(1)
    folder = empty_folder("kimi-linear-int4")
    shutil.copy(kimi_linear_fixtures.FOLDER / "generation_config.json", folder)
    source = read_tensors(kimi_linear_fixtures.FOLDER)
    packed, plain, ignored = dict(source), dict(source), []
    for name, weight in source.items():
        module = name.removesuffix(".weight")
        if ".experts." in module:
            layer = CompressedLayer(packed.pop(name), SCHEME).tensors
            packed |= {f"{module}.{part}": tensor for part, tensor in layer.items()}
            plain[name] = dequantize(layer)
        elif weight.dim() == 2 and not module.endswith((".embed_tokens", ".gate")):
            ignored.append(module)  # In Moonshot's code those two are not Linear modules.
    write_tensors(folder, packed)
    quantization = QUANTIZATION | {"ignore": sorted(ignored)}
    write_config(folder, kimi_linear_fixtures.CONFIG | {"quantization_config": quantization})

    # transformers cannot read the packed files.
    with tempfile.TemporaryDirectory() as scratch:
        write_tensors(Path(scratch), plain)
        write_config(Path(scratch), kimi_linear_fixtures.CONFIG)
        kimi_linear_fixtures.record(folder, kimi_linear_fixtures.load(Path(scratch)))


if __name__ == "__main__":
    main()
