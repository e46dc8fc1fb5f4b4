"""Write layers in GPTQModel's 4-bit formats. Codes are rounded to nearest, without calibration."""

from typing import Any

import torch
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization import FORMAT, QuantizeConfig
from gptqmodel.quantization.quantizer import Quantizer
from gptqmodel.utils.model import (
    convert_gptq_v1_to_v2_format_module,
    convert_gptq_v2_to_v1_format_module,
)

from quant_files import linear, write_case
from quant_values import shuffled_groups, weights

BITS = 4
GROUP = 64
ROWS = 32
COLUMNS = 128


def pack(source: torch.Tensor, g_idx: torch.Tensor, config: QuantizeConfig) -> TorchLinear:
    """Return the packed layer as the library holds it in memory, with v2 zero points."""
    quantizer = Quantizer(config)
    quantizer.configure(perchannel=True)
    quantizer.find_params(source[:, g_idx.argsort()].view(-1, GROUP), weight=True)
    scales, zeros = quantizer.scale.view(ROWS, -1), quantizer.zero.view(ROWS, -1)
    layer = TorchLinear(BITS, GROUP, config.sym, config.desc_act, COLUMNS, ROWS)
    layer.pack_original(linear(source), scales, zeros, g_idx)
    return layer


def write_gptq(case: str, **options: Any) -> None:
    config = QuantizeConfig(bits=BITS, group_size=GROUP, offload_to_disk=False, **options)
    g_idx = shuffled_groups(case, COLUMNS, GROUP)
    if not config.desc_act:
        g_idx = g_idx.sort().values
    layer = pack(weights(case, ROWS, COLUMNS).float(), g_idx, config)

    # The library converts zero points as it saves a v1 checkpoint, and again as it loads one.
    if config.format == FORMAT.GPTQ:
        convert_gptq_v2_to_v1_format_module(layer, config)
    stored = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    if config.format == FORMAT.GPTQ:
        convert_gptq_v1_to_v2_format_module(layer, BITS, config.pack_dtype)

    layer.scales = layer.scales.float()
    write_case(case, config.to_dict(), stored, {"weight": layer.dequantize_weight().T})


if __name__ == "__main__":
    write_gptq("gptq", sym=True, desc_act=False)
    write_gptq("gptq-asymmetric", sym=False, desc_act=False)
    write_gptq("gptq-actorder", sym=True, desc_act=True)
    write_gptq("gptq-v2", sym=False, desc_act=False, format=FORMAT.GPTQ_V2)
