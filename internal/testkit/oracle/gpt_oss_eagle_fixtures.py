"""Record the chains that a tiny head drafts for gpt-oss, in each way that published ones tap it."""

from functools import partial

import torch

import eagle_chain
from eagle_llama_fixtures import LAYER, new_head, unroll
from fixture_files import TESTDATA, write_expected
from gpt_oss_fixtures import load_published
from random_weights import cast_parameters

HEAD = "eagle3-norm-before-fc"  # Its weights are made again from its seed.


def main() -> None:
    torch.set_num_threads(1)
    target, layer = load_published(), LAYER | {"num_hidden_layers": 2}
    head = new_head(HEAD, layer, norm_before_fc=True)
    cast_parameters(head, torch.float32)
    chains = partial(eagle_chain.chains, TESTDATA / HEAD, "gpt-oss", target)
    expected = {"last-layer": chains([2, 3, 4], partial(unroll, head))}
    head.input_norm = None
    expected["outputs"] = chains([2, 3, 4], partial(unroll, head))
    head.fc = torch.nn.Identity()  # As vLLM runs a head without use_aux_hidden_state.
    expected["normed"] = chains([eagle_chain.NORMED], partial(unroll, head))
    write_expected(TESTDATA / HEAD / "expected-gpt-oss.json", expected)


if __name__ == "__main__":
    main()
