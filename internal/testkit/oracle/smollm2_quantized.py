"""Quantize a published model into folders under OUT, with each maker that is installed."""

import argparse
import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from fixture_files import write_config, write_tensors
from smollm2_fixtures import MODEL

SIDE_FILES = ["generation_config.json", "token*.json", "special_tokens_map.json", "*.jinja"]

CALIBRATION = [
    ("Why is the sea salty?", "Rivers carry minerals from rocks, and the sun takes only water."),
    ("Write a Python function that adds two numbers.", "def add(a, b):\n    return a + b\n"),
    ("What is 17 times 24?", "17 * 24 = 17 * 20 + 17 * 4 = 340 + 68 = 408."),
    ("Translate to French: the train leaves at noon.", "Le train part à midi."),
    ("List three things to pack for a hike.", "1. Water\n2. A map\n3. A raincoat"),
    ("Begin a story.", 'The lighthouse had been dark for years. "Someone is up there," said Ada.'),
]


def quark_mxfp4(source: Path, folder: Path) -> None:
    from kimi_mxfp4_fixtures import quantize_checkpoint

    quantize_checkpoint(source, folder)


def modelopt_nvfp4(source: Path, folder: Path) -> None:
    from modelopt_fixtures import export_hf_checkpoint, mtq

    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype="auto")

    def calibrate(model: torch.nn.Module) -> None:
        for question, answer in CALIBRATION:
            chat = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            if tokenizer.chat_template:
                model(**tokenizer.apply_chat_template(chat, return_tensors="pt"))
            else:
                model(**tokenizer(f"{question}\n{answer}", return_tensors="pt"))

    recipe = mtq.utils.update_quant_cfg_with_kv_cache_quant(
        mtq.NVFP4_DEFAULT_CFG, mtq.FP8_KV_CFG["quant_cfg"]
    )
    mtq.quantize(model, recipe, calibrate)
    export_hf_checkpoint(model, export_dir=folder)


def ct_int4(source: Path, folder: Path) -> None:
    from ct_layer import CompressedLayer
    from kimi_int4_fixtures import SCHEME

    tensors = {n: t for path in source.glob("*.safetensors") for n, t in load_file(path).items()}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        layer = CompressedLayer(tensors.pop(name), SCHEME)
        tensors |= {name.removesuffix("weight") + part: t for part, t in layer.tensors.items()}
    write_tensors(folder, tensors)
    config = json.loads((source / "config.json").read_text())
    write_config(folder, config | {"quantization_config": layer.config | {"ignore": ["lm_head"]}})


# Each folder's name, the package that it needs, and its writer.
FORMATS = {
    "quark-mxfp4": ("quark", quark_mxfp4),
    "modelopt-nvfp4": ("modelopt", modelopt_nvfp4),
    "ct-int4": ("compressed_tensors", ct_int4),
}


def main() -> None:
    installed = [name for name, (package, _) in FORMATS.items() if find_spec(package)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", metavar="OUT", type=Path)
    parser.add_argument("--model", default=MODEL, help="a model's name on the hub")
    parser.add_argument("--format", choices=installed, help="write only this one")
    args = parser.parse_args()
    if not installed:
        parser.error("install amd-quark, nvidia-modelopt or compressed-tensors")

    torch.manual_seed(0)
    torch.set_num_threads(1)
    wanted = ["config.json", "model*.safetensors*", *SIDE_FILES]
    source = Path(snapshot_download(args.model, allow_patterns=wanted))
    for name in [args.format] if args.format else installed:
        folder = args.out / name
        folder.mkdir(parents=True, exist_ok=True)
        _, write = FORMATS[name]
        write(source, folder)
        for path in (path for pattern in SIDE_FILES for path in source.glob(pattern)):
            shutil.copyfile(path, folder / path.name)


if __name__ == "__main__":
    main()
