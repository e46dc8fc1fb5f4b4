"""Check that compressed-tensors and transformers read what examples/quantize writes."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme, dequantize
from compressed_tensors.utils.match import match_name
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, CompressedTensorsConfig, PreTrainedModel

import kimi_fixtures
import target_fixtures
from fixture_files import TESTDATA, write_config, write_tensors
from quant_files import Tensors

FORMATS = ("mxfp4", "nvfp4", "fp8", "int4")
LOADERS: dict[str, Callable[[Path], PreTrainedModel]] = {
    "llama": target_fixtures.load,
    "qwen2": target_fixtures.load,
    "kimi": kimi_fixtures.load,
}
PROMPT = [1, 17, 250, 33, 101, 7, 64, 199]
NEW_TOKENS = 24
# The Go tests allow as much between eaglet and transformers on unquantized weights.
LOGPROB_TOLERANCE = 2e-4


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise SystemExit(complaint)


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    require(done.returncode == 0, done.stderr)
    return done.stdout


def decompress(layer: Tensors, scheme: QuantizationScheme) -> torch.Tensor:
    """Return the library's weight in float32, having checked it against its own rounded one."""
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    rounded = compressor.decompress(layer, scheme)["weight"]
    scale = layer["weight_scale"]
    if "weight_global_scale" in layer:
        rows, columns = rounded.shape
        codes = unpack_fp4_from_uint8(layer["weight_packed"], rows, columns, torch.float32)
        exact = dequantize(
            codes, scale.float(), args=scheme.weights, global_scale=layer["weight_global_scale"]
        )
    elif scale.is_floating_point():
        exact = compressor.decompress(layer | {"weight_scale": scale.float()}, scheme)["weight"]
    else:
        exact = rounded.float()  # BF16 holds every MXFP4 value.
    require(torch.equal(exact.to(rounded.dtype), rounded), "float32 and the library disagree")
    return exact


def decompress_folder(folder: Path) -> tuple[Tensors, Tensors]:
    """Return the quantized modules' weights, and the other tensors."""
    fields = json.loads((folder / "config.json").read_text())["quantization_config"]
    config = QuantizationConfig.model_validate(fields)
    (scheme,) = config.config_groups.values()
    tensors: Tensors = {}
    for shard in folder.glob("*.safetensors"):
        tensors |= load_file(shard)

    weights = {}
    for module in [n.removesuffix(".weight_scale") for n in tensors if n.endswith(".weight_scale")]:
        require(not any(match_name(module, i) for i in config.ignore), f"{module} is ignored")
        names = [name for name in tensors if name.startswith(f"{module}.weight")]
        layer = {name.removeprefix(f"{module}."): tensors.pop(name) for name in names}
        weights[f"{module}.weight"] = decompress(layer, scheme)
    for name, tensor in tensors.items():
        if tensor.dim() == 2 and "embed_tokens" not in name:
            require(name.removesuffix(".weight") in config.ignore, f"{name} is not ignored")
    require(bool(weights), "nothing is quantized")
    return weights, tensors


def check_generation(generate: Path, folder: Path, model: PreTrainedModel) -> float:
    """Require eaglet's greedy tokens and logprobs to be the model's; return the largest gap."""
    flags = f"-json -cache-type f32 -draft none -ignore-eos -temperature 0 -max-tokens {NEW_TOKENS}"
    got = json.loads(run(generate, *flags.split(), "-model", folder, "-prompt-ids", str(PROMPT)))
    logits = model(torch.tensor([PROMPT + got["tokens"][:-1]])).logits[0, -NEW_TOKENS:]
    logprobs, tokens = logits.log_softmax(-1).max(-1)
    require(tokens.tolist() == got["tokens"], "the tokens differ")
    gap = float((logprobs - torch.tensor(got["logprobs"])).abs().max())
    require(gap <= LOGPROB_TOLERANCE, f"logprobs differ by {gap}")
    return gap


def check_from_pretrained(folder: Path, weights: Tensors) -> None:
    """Require transformers to use every tensor, miss none, and arrive at the same weights."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        quantization_config=CompressedTensorsConfig(dequantize=True),
        output_loading_info=True,
    )
    require(not any(report.values()), f"from_pretrained reports {report}")
    for name, weight in weights.items():
        loaded = model.get_parameter(name)
        require(torch.equal(loaded, weight.to(loaded.dtype)), f"from_pretrained changes {name}")
    require(bool(model(torch.tensor([PROMPT])).logits.isfinite().all()), "logits are not finite")


def check(work: Path, name: str, number_format: str) -> str:
    source, out, plain = TESTDATA / name, work / f"{name}-{number_format}", work / "plain"
    run(work / "quantize", "-model", source, "-format", number_format, "-out", out, "-shard-mb=0.1")
    weights, others = decompress_folder(out)
    plain.mkdir()
    write_config(plain, json.loads((source / "config.json").read_text()))
    write_tensors(plain, weights | others)
    gap = check_generation(work / "generate", out, LOADERS[name](plain))
    shutil.rmtree(plain)
    if name == "llama":
        check_from_pretrained(out, weights)
    return f"{len(weights)} modules, logprobs within {gap:.1e}"


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as work:
        run("go", "build", "-o", work, "../../examples/quantize", "../../examples/generate")
        for name in LOADERS:
            for number_format in FORMATS:
                print(f"{name} in {number_format}:", end=" ", flush=True)
                print(check(Path(work), name, number_format))


if __name__ == "__main__":
    main()
