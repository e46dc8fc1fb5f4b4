"""Write routing.json: the experts and weights that transformers' routers give rows of logits."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from transformers import DeepseekV3Config, Qwen3MoeConfig
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3TopkRouter
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeTopKRouter

from fixture_files import TESTDATA, floats, write_expected
from random_weights import randomize, seeded
from routing import is_near_tie, route

EXPERTS = 16
ROW_SIZES = (0.3, 1.0, 1.0, 1.0, 2.0, 2.0, 4.0, 8.0)  # From nearly uniform scores to saturated.


@dataclass(frozen=True)
class Setting:
    name: str
    chosen: int
    normalize: bool
    softmax: bool = False
    groups: int = 1
    chosen_groups: int = 1
    scale: float = 1.0


SETTINGS = [
    Setting("sigmoid", 4, normalize=True, scale=2.827),
    Setting("sigmoid-unnormalized", 3, normalize=False, scale=1.5),
    Setting("sigmoid-one-expert", 1, normalize=True, scale=2.0),
    Setting("groups", 4, normalize=True, groups=4, chosen_groups=2, scale=2.5),
    Setting("groups-unnormalized", 5, normalize=False, groups=8, chosen_groups=3, scale=2.5),
    Setting("softmax", 4, normalize=True, softmax=True),
    Setting("softmax-unnormalized", 3, normalize=False, softmax=True),
]


def build(setting: Setting) -> torch.nn.Module:
    common = {"num_experts_per_tok": setting.chosen, "norm_topk_prob": setting.normalize}
    if setting.softmax:
        return Qwen3MoeTopKRouter(Qwen3MoeConfig(num_experts=EXPERTS, **common))
    config = DeepseekV3Config(
        n_routed_experts=EXPERTS,
        n_group=setting.groups,
        topk_group=setting.chosen_groups,
        routed_scaling_factor=setting.scale,
        **common,
    )
    return DeepseekV3TopkRouter(config)


def run_case(setting: Setting) -> dict[str, Any]:
    router = torch.nn.ModuleDict({"gate": build(setting)})
    randomize(router, setting.name)
    generator = seeded(f"{setting.name}/logits")
    while True:
        noise = torch.randn(len(ROW_SIZES), EXPERTS, generator=generator)
        logits = torch.tensor(ROW_SIZES)[:, None] * noise
        if not is_near_tie(router.gate, logits):
            break
    experts, weights = route(router.gate, logits)
    return asdict(setting) | {
        "bias": None if setting.softmax else floats(router.gate.e_score_correction_bias),
        "logits": floats(logits),
        "experts": experts.tolist(),
        "weights": floats(weights),
    }


def main() -> None:
    torch.set_num_threads(1)
    write_expected(TESTDATA / "routing.json", {"cases": [run_case(s) for s in SETTINGS]})


if __name__ == "__main__":
    main()
