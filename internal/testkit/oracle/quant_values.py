"""Weights and activations that reach the edges of every quantization format."""

import torch

from random_weights import seeded

COLUMNS = 256
BLOCK = 32


def weights(case: str, rows: int = 16, columns: int = COLUMNS, peak: float = 21) -> torch.Tensor:
    """Return a BF16 matrix of edge rows, then Gaussian rows, whose largest magnitude is peak."""
    noise = _noise(f"{case}/weights", rows)
    int4_ties = _per_block(torch.arange(-7.5, 8.5, 0.5).clamp(max=7.5), 2.0 ** -torch.arange(8))
    fp8_codes = _fp8_values().nan_to_num(0) * 3 / 64
    one_signed = [noise[0].abs(), -noise[1].abs()]  # Zero points of 0 and 15.
    edges = torch.stack([*_edge_rows(case), int4_ties, fp8_codes, *one_signed])
    matrix = torch.cat([edges, noise[len(edges) :]])[:, :columns]
    matrix[-1, 0] = -peak
    return matrix.bfloat16().contiguous()


def activations(case: str, columns: int = COLUMNS) -> torch.Tensor:
    """Return F32 edge rows, a Gaussian row, and a row that exceeds every calibrated range."""
    noise = _noise(f"{case}/activations", 2)
    return torch.stack([*_edge_rows(case), noise[0], 40 * noise[1]])[:, :columns].contiguous()


def shuffled_groups(case: str, columns: int, group_size: int) -> torch.Tensor:
    """Return each column's group, as quantizing in order of activation size assigns them."""
    return torch.randperm(columns, generator=seeded(f"{case}/order")).int() // group_size


def _edge_rows(case: str) -> list[torch.Tensor]:
    """Return rows whose ties are exact under scales of 2^k, and under scales of 3·2^k."""
    noise = _noise(f"{case}/edges", 3)
    halvings = 2.0 ** -torch.arange(8)
    maxima = torch.tensor([6, 6.5, 7, 6.96875, 4, 3.984375, 5, 7.5])
    tiny = torch.tensor([0, 0, 2**-8, 2**-12, 2**-14, 2**-24, 2**-60, 2**-126])
    return [
        _per_block(_fp4_ties(), halvings),
        _per_block(_fp4_ties(), 1.5 * halvings),
        _per_block(_unit_blocks(noise[0]), maxima),
        torch.where(tiny.repeat_interleave(BLOCK) == 0, 0, _per_block(noise[1], tiny)),
        torch.zeros(COLUMNS),
        _fp8_ties() / 32,
        _fp8_ties() * 3 / 64,
        noise[2] * 2**-24,
    ]


def _fp4_ties() -> torch.Tensor:
    """Return a block of E2M1's midpoints in both signs, each half holding the largest value."""
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    half = torch.cat([ties, -ties, torch.tensor([6, -0.0])])
    return torch.cat([half, -half])


def _fp8_ties() -> torch.Tensor:
    """Return a row of E4M3's midpoints in both signs, each half holding the largest value."""
    values = _fp8_values()[:127]
    half = torch.cat([torch.tensor([448, -0.0]), (values[:-1] + values[1:]) / 2])
    return torch.cat([half, -half])


def _fp8_values() -> torch.Tensor:
    return torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()


def _unit_blocks(row: torch.Tensor) -> torch.Tensor:
    blocks = row.view(-1, BLOCK)
    return blocks / blocks.abs().amax(dim=1, keepdim=True)


def _per_block(values: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    """Return a row whose blocks are those of values, or its only one, times a factor each."""
    return (values.view(-1, BLOCK) * factors[:, None]).flatten()


def _noise(seed: str, rows: int) -> torch.Tensor:
    return torch.randn(rows, COLUMNS, generator=seeded(seed))
