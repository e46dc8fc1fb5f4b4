"""Write smollm2-135m.json: what transformers generates from a real, published checkpoint."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from fixture_files import TESTDATA, floats, write_expected
from greedy import decode

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
NEW_TOKENS = 48


def chat(name: str, *turns: tuple[str, str]) -> dict[str, Any]:
    return {"name": name, "messages": [{"role": role, "content": text} for role, text in turns]}


def harbour_log() -> str:
    """Return a question of about 1,500 tokens."""
    ships = ["Heron", "Marigold", "North Star", "Petrel", "Juniper", "Old Anna", "Swift"]
    cargoes = ["apples", "rope", "salt", "timber", "wool"]
    entries = [
        f"Day {day}: the {ships[day % 7]} unloaded {day * 37 % 90 + 10} crates"
        f" of {cargoes[day % 5]} at pier {day % 4 + 1}."
        for day in range(1, 67)
    ]
    return "\n".join(["Here is a harbour log.", *entries, "Describe what this log records."])


CASES = [
    chat(
        "several-turns",
        ("system", "You are a patient guide to the night sky. Answer in plain words."),
        ("user", "Which planet is the largest?"),
        ("assistant", "Jupiter is the largest planet in the solar system."),
        ("user", "Why does it have stripes?"),
    ),
    chat(
        "non-english",
        (
            "user",
            "Grüße aus Köln! 🌧️☕ 今天下雨了。 Écris une phrase sur la pluie, s'il te plaît 🙂",
        ),
    ),
    chat("code", ("user", "Write a Python function that reverses the words of a sentence.")),
    {
        "name": "raw-markers",
        "raw": "<|endoftext|><|im_start|>user\nName three colours.<|im_end|>\n"
        "<|im_start|>assistant\n1.",
    },
    chat("long", ("user", harbour_log())),
]


def run_case(model: PreTrainedModel, tokenizer: Any, case: dict[str, Any]) -> dict[str, Any]:
    if "raw" in case:
        prompt = tokenizer.encode(case["raw"])
    else:
        prompt = tokenizer.apply_chat_template(
            case["messages"], add_generation_prompt=True, return_dict=False
        )
    tokens, logprobs = decode(model, prompt, NEW_TOKENS, {model.config.eos_token_id})
    return case | {
        "prompt_tokens": prompt,
        "tokens": tokens,
        "logprobs": floats(logprobs),
        "text": tokenizer.decode(tokens, skip_special_tokens=True),
    }


def main() -> None:
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, revision=REVISION, dtype=torch.float32, attn_implementation="eager"
    )
    cases = [run_case(model, tokenizer, case) for case in CASES]
    write_expected(TESTDATA / "smollm2-135m.json", {"revision": REVISION, "cases": cases})


if __name__ == "__main__":
    main()
