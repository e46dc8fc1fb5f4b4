"""Write a tiny GraniteMoe, and granite-1b.json: what transformers generates from the real one."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fixture_files import TESTDATA, write_expected
from smollm2_fixtures import chat, harbour_log, run_case
from target_fixtures import COMMON, Target, write_target

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"

TINY = Target(
    "granite-moe",
    COMMON
    | {
        "architectures": ["GraniteMoeForCausalLM"],
        "model_type": "granitemoe",
        "torch_dtype": "bfloat16",
        "attention_bias": True,
        "intermediate_size": 32,
        "num_hidden_layers": 3,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "embedding_multiplier": 0.7,
        "attention_multiplier": 0.3,
        "residual_multiplier": 0.6,
        "logits_scaling": 1.3,
        "tie_word_embeddings": True,
        "rope_theta": 10000.0,
    },
)

# Without a system message, the template would put today's date in the prompt.
SYSTEM = ("system", "You are a helpful assistant.")
CASES = [
    chat("code", SYSTEM, ("user", "Write a Python function that reverses the words of a text.")),
    chat("non-english", SYSTEM, ("user", "Grüße aus Köln! ☕ Écris une phrase sur la pluie.")),
    chat("long", SYSTEM, ("user", "\n".join(harbour_log().split("\n")[-16:]))),
]


def main() -> None:
    torch.set_num_threads(1)
    write_target(TINY)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    cases = [run_case(model, tokenizer, case) for case in CASES]
    write_expected(TESTDATA / "granite-1b.json", {"cases": cases})


if __name__ == "__main__":
    main()
