"""Write digests of apply_chat_template's prompts for the options that vLLM passes to it.

EAGLET_TEST_DATA and EAGLET_TEST_TEMPLATES name the folders with the makers' templates.
"""

import os
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerFast

from chat_fixtures import PACKAGE, write_json
from kimi_tokenizer_fixtures import digest

DATA = PACKAGE / "testdata"
FAMILIES = ["llama3", "llama2", "smollm2", "qwen", "hermes"]
MAKERS = """
    qwen2_5 qwen3 qwen3_thinking_2507 qwen3_8 qwen3_coder llama3_1 deepseekv3 deepseekv3_v5
    deepseek_r1_distill mistral_nemo mistral_medium_3_5 glm4_7
""".split()

HISTORY = [
    {"role": "user", "content": "Is it cold?"},
    {"role": "assistant", "content": "Yes.", "reasoning": "It snows."},
    {"role": "user", "content": "Why so? "},
]


def cases() -> list[dict[str, Any]]:
    """Return messages and options, with the names that they have in Go."""
    endings = [{"content": text} for text in ["It is", "It is ", "It is\n\n", " ", ""]]
    endings += [{"content": "It", "reasoning": "So."}, {"content": "", "reasoning": "Well, "}]
    options: list[dict[str, Any]] = [
        {"NoGenerationPrompt": True},
        {"AddSpecialTokens": True},
        {"KeepReasoning": True},
        {"KeepReasoning": True, "ReasoningEffort": "none"},
        {"ContinueFinalMessage": True},
        *({"ReasoningEffort": word} for word in ["none", "low", "high"]),
    ]
    return [{"messages": HISTORY, "options": each} for each in options] + [
        {
            "messages": [*HISTORY, {"role": "assistant"} | ending],
            "options": {"ContinueFinalMessage": True, "KeepReasoning": keep},
        }
        for ending in endings
        for keep in [False, True]
    ]


def prompt(template: str, tokenizer: Any, case: dict[str, Any]) -> str:
    """Return the digest of the ids, or nothing where transformers or the template refuses."""
    options, last = case["options"], case["messages"][-1]
    variables: dict[str, Any] = {}
    if effort := options.get("ReasoningEffort"):
        on = effort != "none"
        variables |= {"reasoning_effort": effort, "enable_thinking": on, "thinking": on}
    if options.get("KeepReasoning"):
        variables |= {"preserve_thinking": True, "clear_thinking": False}
    if continues := options.get("ContinueFinalMessage"):
        in_reasoning = "reasoning" in last and not last["content"]
        variables["continue_final_message"] = "reasoning" if in_reasoning else "content"
    try:
        text = tokenizer.apply_chat_template(
            case["messages"],
            chat_template=template,
            tokenize=False,
            add_generation_prompt=not (continues or options.get("NoGenerationPrompt")),
            **variables,
        )
    except (TemplateError, ValueError):
        return ""
    return digest(tokenizer.encode(text, add_special_tokens="AddSpecialTokens" in options))


def prompts(template: Path, family: str) -> list[str]:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(DATA / family)
    # The tests do the same, so that no prompt has the date.
    source = template.read_text(encoding="utf-8").replace("strftime_now(", "(")
    return [prompt(source, tokenizer, case) for case in cases()]


def main() -> None:
    kimi = sorted(Path(os.environ["EAGLET_TEST_DATA"], "chat-templates").glob("*Kimi-*.jinja"))
    makers = [Path(os.environ["EAGLET_TEST_TEMPLATES"], f"{name}.jinja") for name in MAKERS]
    expected = {
        "cases": cases(),
        "families": {name: prompts(DATA / name / "chat_template.jinja", name) for name in FAMILIES},
        "switches": prompts(DATA / "options" / "switches.jinja", "formats"),
        "kimi": {path.name: prompts(path, "formats") for path in kimi},
        "makers": {path.name: prompts(path, "formats") for path in makers},
    }
    write_json(DATA / "options" / "expected.json", expected)


if __name__ == "__main__":
    main()
