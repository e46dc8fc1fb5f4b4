"""Write an INT4 layer with weight_g_idx, which only older compressed-tensors releases handle."""

from ct_layer import CompressedLayer, int4_scheme
from quant_files import write_case
from quant_values import shuffled_groups, weights


def write_actorder(case: str, columns: int, group_size: int) -> None:
    layer = CompressedLayer(
        weights(case, columns=columns).float(),
        int4_scheme(strategy="group", group_size=group_size, actorder="group"),
        g_idx=shuffled_groups(case, columns, group_size),
    )
    write_case(case, layer.config, layer.tensors, {"weight": layer.weight()})


if __name__ == "__main__":
    write_actorder("ct-int4-actorder", columns=128, group_size=32)
