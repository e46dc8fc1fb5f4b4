"""Write an EAGLE-3.1 head for the tiny Kimi, and the chains that NeMo AutoModel drafts."""

import torch

import eagle_chain
import eagle_mla_fixtures
import kimi_fixtures
from fixture_files import empty_folder, write_expected
from kimi_quantized import DEQUANTIZED

CONFIG = eagle_mla_fixtures.EAGLE31 | {
    "intermediate_size": 32,
    "q_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "v_head_dim": 8,
    "eagle_config": eagle_mla_fixtures.CONFIG["eagle_config"]
    | {"eagle_aux_hidden_state_layer_ids": [1, 2, 3]},
}

TARGETS = [
    kimi_fixtures.FOLDER,
    DEQUANTIZED / "kimi-int4",
    DEQUANTIZED / "kimi-mxfp4",
    DEQUANTIZED / "kimi-nvfp4",
]


def main() -> None:
    torch.set_num_threads(1)
    if missing := [path.name for path in TARGETS if not path.exists()]:
        raise SystemExit(f"first run the scripts that write {', '.join(missing)}")
    folder = empty_folder("kimi-eagle31")
    unroll = eagle_mla_fixtures.save(folder, CONFIG)
    boundaries = eagle_mla_fixtures.boundaries(CONFIG)
    for path in TARGETS:
        target = kimi_fixtures.load(path)
        expected = eagle_chain.chains(folder, path.name, target, boundaries, unroll)
        write_expected(folder / f"expected-{path.name}.json", expected)


if __name__ == "__main__":
    main()
