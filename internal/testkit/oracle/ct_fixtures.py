"""Write the layers that compressed-tensors quantizes: FP4, FP8 and INT4."""

import torch
from compressed_tensors.quantization import preset_name_to_scheme

from ct_layer import CompressedLayer, int4_scheme
from quant_files import write_case
from quant_values import activations, weights


def write_float(
    case: str, preset: str, source: torch.Tensor, input_peak: float = 0, keep_source: bool = False
) -> None:
    layer = CompressedLayer(source.float(), preset_name_to_scheme(preset, ["Linear"]), input_peak)
    x = activations(case, source.shape[1])
    expected = {"weight": layer.weight(), "input": x, "rounded": layer.rounded(x)}
    if keep_source:
        expected["source"] = source
    write_case(case, layer.config, layer.tensors, expected)


def write_floats() -> None:
    write_float("ct-mxfp4", "MXFP4", weights("ct-mxfp4"), keep_source=True)
    # These peaks give global scales of exactly 112 and 224, under which the ties stay exact.
    write_float("ct-nvfp4", "NVFP4", weights("ct-nvfp4", peak=24), input_peak=12, keep_source=True)
    write_float("ct-fp8-tensor", "FP8", weights("ct-fp8-tensor"), input_peak=21)
    write_float("ct-fp8-channel", "FP8_DYNAMIC", weights("ct-fp8-channel"), keep_source=True)
    write_float("ct-fp8-block", "FP8_BLOCK", weights("ct-fp8-block", rows=130, columns=160))


def write_int4(case: str) -> None:
    source = weights(case)
    layer = CompressedLayer(source.float(), int4_scheme(strategy="group", group_size=32))
    write_case(case, layer.config, layer.tensors, {"weight": layer.weight(), "source": source})


def write_int4_bf16(case: str) -> None:
    """Write the layer as Moonshot stores its experts: BF16 scales and an I32 shape."""
    layer = CompressedLayer(
        weights(case, columns=128), int4_scheme(strategy="group", group_size=32)
    )
    layer.tensors["weight_shape"] = layer.tensors["weight_shape"].int()
    write_case(case, layer.config, layer.tensors, {"weight": layer.weight()})


def write_int4_asymmetric(case: str) -> None:
    scheme = int4_scheme(strategy="group", group_size=64, symmetric=False)
    layer = CompressedLayer(weights(case, rows=20, columns=192).float(), scheme)
    write_case(case, layer.config, layer.tensors, {"weight": layer.weight()})


def write_int4_channel(case: str) -> None:
    layer = CompressedLayer(weights(case, columns=128).float(), int4_scheme(strategy="channel"))
    write_case(case, layer.config, layer.tensors, {"weight": layer.weight()})


if __name__ == "__main__":
    write_floats()
    write_int4("ct-int4")
    write_int4_bf16("ct-int4-bf16")
    write_int4_asymmetric("ct-int4-asymmetric")
    write_int4_channel("ct-int4-channel")
