"""Record which modules Python's patterns match, and which target compressed-tensors prefers."""

import fnmatch
import warnings

import torch
from compressed_tensors.utils.match import match_name, match_targets

from fixture_files import TESTDATA, write_expected

MODULES = [
    "lm_head",
    "model.embed_tokens",
    "model.layers.0.self_attn.q_proj",
    "model.layers.1.mlp.gate",
    "model.layers.1.mlp.gate_proj",
    "model.layers.11.mlp.experts.11.up_proj",
    "model.layers.12.mlp.shared_experts.up_proj",
    "language_model.model.layers.2.self_attn.o_proj",
]

EXPRESSIONS = [
    r"layers",
    r"model",
    r"lm_head|layers",
    r".*gate$",
    r".*gate\Z",
    r".*gate\\Z",
    r"^model\.layers\.(?:0|1)\.(self_attn|mlp)\.\w+_proj\Z",
    r"\Amodel\.layers\.\d{2}\.",
    r"model\.layers\.\d{,1}\.",
    r"model\.layers\.\d{,}\.mlp",
    r"(?!.*experts).*_proj\Z",
    r".*mlp\.(?=gate)",
    r".*(?<!shared_)experts\.",
    r".*(?<=\.[qo])_proj",
    r".*\.(?P<index>\d+)\.mlp",
    r".*\.(?P<index>\d+)\.mlp\.experts\.(?P=index)\.",
    r"(?P<root>model)\.(layers)\.(\d)\3",
    r"(language_model\.)?model\.layers\.\d+\.(?(1)self_attn|mlp)",
    r".*+proj",
    r"(?>model\.layers\.\d+)1",
    r"[a-z]++\.layers",
    r"(?i)MODEL\.LAYERS\.0",
    r"(?ai)LM_\w+",
    r"(?u)lm\_head",
    r"(?a:\w+)\Z",
    "(?x) model \\. layers \\. 1 \\. # the second layer",
    r"model(?#a remark)\.embed",
    r"lm\u005fhead|\U0000006dodel\.embed|\x6canguage",
    r"[]l]m",
    r"[^]l]odel",
    r"[a-z[]+_head(?!x)",
    r"[0-9-[a-z]]*m_(?=h)",
    r"[\w.]+\bgate\b",
    r"model\.layers\.{,x}",
]

GLOBS = [
    "*",
    "*gate",
    "model.layers.?.*",
    "*.[01].*",
    "*.[!01].*",
    "*.[^1].*",
    "*.1[0-1].*",
    "*[]q]_proj",
    "*[!]q]_proj",
    "lm_hea[d",
    "lm\\_head*",
    "layers*",
    "*(mlp)*",
    "model?embed_tokens",
    "*.[[:digit:]].*",
]

# The targets of each group, in the file's order.
GROUPS = [
    [["re:model.*"], ["re:.*_proj"], ["Linear"]],
    [["Linear"], ["Embedding"], ["re:.*gate", "lm_head"]],
    [["Linear", "re:.*mlp"], ["re:.*mlp"], ["model.layers.1.mlp.gate"]],
]


def preferred_group(groups: list[list[str]], name: str) -> int:
    """Return the index of the module's group, or -1."""
    owners = {target: index for index, targets in enumerate(groups) for target in targets}
    module = torch.nn.Embedding(1, 1) if "embed" in name else torch.nn.Linear(1, 1)
    matched = match_targets(name, module, owners)
    return owners[matched[0]] if matched else -1


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)  # Python may one day nest sets.
    write_expected(
        TESTDATA / "patterns.json",
        {
            "modules": MODULES,
            "expressions": {e: [match_name(m, "re:" + e) for m in MODULES] for e in EXPRESSIONS},
            "globs": {g: [fnmatch.fnmatchcase(m, g) for m in MODULES] for g in GLOBS},
            "groups": [
                {"targets": groups, "chosen": [preferred_group(groups, m) for m in MODULES]}
                for groups in GROUPS
            ],
        },
    )


if __name__ == "__main__":
    main()
