"""One linear layer, taken through compressed-tensors from calibration to checkpoint."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    dequantize,
    forward_quantize,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

from quant_files import Tensors, linear, read_quantization_config


def int4_scheme(**weights: Any) -> QuantizationScheme:
    """Return a scheme that quantizes weights alone, to INT4."""
    args = QuantizationArgs(num_bits=4, type="int", observer="minmax", **weights)
    return QuantizationScheme(targets=["Linear"], weights=args)


class CompressedLayer:
    """A compressed layer: config and tensors are what its checkpoint holds."""

    def __init__(
        self,
        source: torch.Tensor,
        scheme: QuantizationScheme,
        input_peak: float = 0,
        g_idx: torch.Tensor | None = None,
    ) -> None:
        """Quantize source in its own type. Static input scales are calibrated to input_peak."""
        model = torch.nn.ModuleDict({"layer": linear(source)})
        apply_quantization_config(model, QuantizationConfig(config_groups={"group_0": scheme}))
        self._module = model["layer"]
        self._scheme = self._module.quantization_scheme
        if g_idx is not None:
            self._module.weight_g_idx.data = g_idx
            source = source[:, g_idx.argsort()]
        self._calibrate("weight", _groups(source, scheme.weights), scheme.weights)
        if scheme.input_activations:
            self._calibrate("input", torch.tensor([[input_peak]]).float(), scheme.input_activations)

        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        with tempfile.TemporaryDirectory() as folder:
            compressor.update_config(folder)
            self.config = read_quantization_config(Path(folder))
        self.tensors: Tensors = dict(self._module.state_dict())

    def weight(self) -> torch.Tensor:
        """Return the weight, dequantized in F32."""
        compressor = BaseCompressor.get_value_from_registry(self.config["format"])
        tensors = dict(self.tensors)
        if self.config["format"] != "nvfp4-pack-quantized":
            # decompress multiplies in the scale's type, or in BF16, which is exact for MXFP4.
            if tensors["weight_scale"].is_floating_point():
                tensors["weight_scale"] = tensors["weight_scale"].float()
            return compressor.decompress(tensors, self._scheme)["weight"].float()
        # These are decompress's own steps, without its rounding to BF16.
        rows, pairs = tensors["weight_packed"].shape
        return dequantize(
            unpack_fp4_from_uint8(tensors["weight_packed"], rows, 2 * pairs, torch.float32),
            tensors["weight_scale"].float(),
            args=self._scheme.weights,
            global_scale=tensors["weight_global_scale"],
        )

    def rounded(self, x: torch.Tensor) -> torch.Tensor:
        """Return x [T, K] as the layer's product sees it."""
        args = self._scheme.input_activations
        columns = x.shape[1]
        # The library refuses a partial group; zeros complete it and leave its scale alone.
        padded = torch.nn.functional.pad(x, (0, -columns % (args.group_size or 1)))
        # Scales are per token only on [1, T, K].
        return forward_quantize(self._module, padded[None], "input", args)[0, :, :columns]

    def _calibrate(self, name: str, groups: torch.Tensor, args: QuantizationArgs) -> None:
        """Fill whichever scales the library gave the module, from each group's extremes."""
        low, high = groups.aminmax(dim=-1)
        global_scale = getattr(self._module, f"{name}_global_scale", None)
        if global_scale is not None:
            global_scale.data.copy_(generate_gparam(low.min(), high.max()))
        values = calculate_qparams(low, high, args, global_scale)
        for suffix, value in zip(("scale", "zero_point"), values, strict=True):
            if hasattr(self._module, f"{name}_{suffix}"):
                getattr(self._module, f"{name}_{suffix}").data.copy_(value)


def _groups(weight: torch.Tensor, args: QuantizationArgs) -> torch.Tensor:
    """Return weight in the shape of its scales, with the values of each on one more axis."""
    rows, columns = weight.shape
    match args.strategy:
        case "tensor":
            return weight.reshape(1, -1)
        case "channel":
            return weight[:, None]
        case "block":
            height, width = args.block_structure
            padded = torch.nn.functional.pad(weight, (0, -columns % width, 0, -rows % height))
            return padded.unfold(0, height, height).unfold(1, width, width).flatten(2)
        case _:
            return weight.view(rows, -1, args.group_size)
