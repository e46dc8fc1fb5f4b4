"""Write a layer in AutoAWQ's GEMM format."""

from types import SimpleNamespace

from awq.models._config import AwqConfig
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.quantize.quantizer import AwqQuantizer
from awq.utils.packing_utils import dequantize_gemm

from quant_files import linear, write_case
from quant_values import weights

BITS = 4
GROUP = 64


def write_awq(case: str) -> None:
    # A whole AwqQuantizer needs a model and calibration data; its rounding reads only these.
    settings = SimpleNamespace(w_bit=BITS, group_size=GROUP, zero_point=True)
    source = weights(case, rows=32, columns=128).half()
    rounded, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(settings, source)
    layer = WQLinear_GEMM.from_linear(linear(rounded), BITS, GROUP, scales=scales.T, zeros=zeros.T)
    weight = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), BITS, GROUP)
    config = AwqConfig(w_bit=BITS, q_group_size=GROUP).to_transformers_dict()
    write_case(case, config, layer.state_dict(), {"weight": weight.T})


if __name__ == "__main__":
    write_awq("awq")
