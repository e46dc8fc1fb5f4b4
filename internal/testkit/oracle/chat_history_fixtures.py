"""Write the ids that transformers gives Qwen3.5 and gpt-oss for the histories that clients send.

Each case has a history as eaglet takes it, and one that means the same in the template's terms.
EAGLET_TEST_TEMPLATES names the folder trl/chat_templates of trl 1.21.0.
"""

import json
import os
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, decoders, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

from chat_fixtures import CORPUS, PACKAGE, Family, train, write_json
from chat_format_fixtures import EDIT, EDITED
from chat_tool_fixtures import HERMES_STEERING, HERMES_TURNS, WEATHER
from kimi_tokenizer_fixtures import digest

Json = dict[str, Any]

FOLDER = PACKAGE / "testdata" / "histories"
PUBLISHED = {
    "qwen3_5": ["qwen3_5_think", "qwen3_5_nothink", "qwen3_6"],
    "gptoss": ["gptoss"],
}

# Qwen3.5 keeps a combining mark in its word, where Qwen3 cuts before it.
MARKED = "नमस्ते हिन्दी, สวัสดี"

# The template has no way to write these messages here. Their headers follow harmony's manual.
OWN_HEADER = "<|start|>user<|message|>HEADER"
PREAMBLE = "HEADER<|start|>assistant<|channel|>commentary<|message|>"
ANALYSIS = "HEADER<|start|>assistant<|channel|>analysis<|message|>"
INSTRUCTIONS = "HEADER<|start|>developer<|message|># Instructions\n\n"


def turn(role: str, content: str = "", **fields: Any) -> Json:
    return {"role": role, "content": content} | fields


def user(content: str) -> Json:
    return turn("user", content)


def calling(*calls: Json, content: str = "", reasoning: str = "") -> Json:
    return turn("assistant", content, toolCalls=calls, reasoning=reasoning)


def case(messages: list[Json], options: Json | None = None, **given: Any) -> Json:
    """The keywords are what transformers is given instead: messages as meant, or variables."""
    return {"messages": messages, "options": options or {}, "given": given}


ASK, SYSTEM, LATE = user(f" Rain? {MARKED}"), turn("system", "Be brief."), turn("system", "Hurry.")
ANSWER = turn("assistant", "Yes.", reasoning="It rains.")
RAIN = {"id": "a", "name": "get_weather", "arguments": '{"place": [39.9, 100.0]}'}
WRITE = {"id": "b", "name": "edit", "arguments": json.dumps(EDITED)}
RAINED, WROTE = turn("tool", '{"é": 1}', toolCallID="a"), turn("tool", "ok\n", toolCallID="b")
TOOLS = {"tools": [WEATHER, EDIT]}


def shared_cases() -> list[Json]:
    round_ = [ASK, calling(RAIN, reasoning="Look."), RAINED]
    return [
        case([ASK]),
        case([SYSTEM, ASK, ANSWER, ASK], TOOLS),
        case([turn("developer", "Be brief."), ASK], meant=[SYSTEM, ASK]),
        case([SYSTEM, LATE, ASK], meant=[turn("system", "Be brief.\n\nHurry."), ASK]),
        case(round_, TOOLS),
        case([*round_, calling(WRITE, content="Well."), WROTE], TOOLS),
        case([*round_, ANSWER, *round_], TOOLS),
        case([ASK, ANSWER], {"noGenerationPrompt": True}, add_generation_prompt=False),
        case(
            [ASK, ANSWER],
            {"continueFinalMessage": True},
            add_generation_prompt=False,
            continue_final_message=True,
        ),
    ]


def qwen_cases() -> list[Json]:
    both = calling(RAIN, WRITE, content="Well.", reasoning="Look.")
    return [
        *[case([ASK], TOOLS | {"thinking": on}, enable_thinking=on) for on in (True, False)],
        case([ASK], {"reasoningEffort": "none"}, enable_thinking=False),
        case([ASK], {"reasoningEffort": "low"}, enable_thinking=True),
        case([ASK, ANSWER, ASK], {"keepReasoning": True}, preserve_thinking=True),
        case([ASK, both, RAINED, WROTE], {"tools": [WEATHER, EDIT, {"name": "bare"}]}),
        case([SYSTEM, user("a"), LATE], meant=[SYSTEM, user("a\n\nHurry.")]),
        case([ASK, ANSWER, LATE, user("a")], meant=[ASK, ANSWER, user("Hurry.\n\na")]),
        case([ASK, both, RAINED, LATE], TOOLS, meant=[ASK, both, RAINED, user("Hurry.")]),
    ]


def gpt_oss_cases() -> list[Json]:
    efforts = {"none": "low", "minimal": "low", "medium": "medium", "high": "high", "max": "high"}
    pairs = [ASK, calling(RAIN, reasoning="Look."), RAINED, calling(WRITE), WROTE]
    nameless = [{**call, "id": ""} for call in (RAIN, WRITE)]
    strays = [{**result, "toolCallID": "other"} for result in (RAINED, WROTE)]
    both = calling(RAIN, content="Well.", reasoning="Look.")
    later = [user(PREAMBLE + "Well."), calling(RAIN), RAINED, ANSWER, ASK]

    def tool(default: Any, **fields: str) -> Json:
        size = {"type": "integer", "enum": [1, 2], "default": default}
        properties = {"z": {"type": "integer", "default": 1}, "size": size}
        return {"name": "pick", **fields, "parameters": {"properties": properties}}

    return [
        *[case([ASK], {"reasoningEffort": a}, reasoning_effort=b) for a, b in efforts.items()],
        case([ASK], {"tools": [tool(2)]}, tools=[tool("2", description="")]),
        case([ASK, calling(RAIN, WRITE, reasoning="Look."), WROTE, RAINED], TOOLS, meant=pairs),
        case([ASK, calling(*nameless, reasoning="Look."), *strays], TOOLS, meant=pairs),
        case([*pairs[:2], calling(WRITE), RAINED, WROTE], TOOLS, meant=pairs),
        case(
            [ASK, both, RAINED],
            TOOLS,
            meant=[ASK, user(ANALYSIS + "Look."), user(PREAMBLE + "Well."), calling(RAIN), RAINED],
        ),
        case([ASK, both, RAINED, ANSWER, ASK], TOOLS, meant=[ASK, *later]),
        case([ASK, calling(RAIN, content="Well."), RAINED, ANSWER, ASK], meant=[ASK, *later]),
        case([SYSTEM, ASK, LATE], meant=[SYSTEM, ASK, user(INSTRUCTIONS + "Hurry.")]),
        case([ASK, turn("developer", "a"), ASK], meant=[ASK, user(INSTRUCTIONS + "a"), ASK]),
    ]


def template_message(message: Json) -> Json:
    made = turn(message["role"], message["content"])
    if reasoning := message.get("reasoning"):
        made |= {"reasoning_content": reasoning, "thinking": reasoning}
    for call in message.get("toolCalls", []):
        function = {"name": call["name"], "arguments": json.loads(call["arguments"])}
        made.setdefault("tool_calls", []).append({"type": "function", "function": function})
    return made


def prompt(tokenizer: Any, template: str, one: Json) -> str:
    given = {"add_generation_prompt": True} | one["given"]
    messages = [template_message(m) for m in given.pop("meant", one["messages"])]
    functions = given.pop("tools", one["options"].get("tools", []))
    text = tokenizer.apply_chat_template(
        messages,
        [{"type": "function", "function": function} for function in functions] or None,
        chat_template=template.replace("strftime_now(", "("),  # as the test does
        tokenize=False,
        **given,
    )
    return digest(tokenizer.encode(text.replace(OWN_HEADER, ""), add_special_tokens=False))


def write_tokenizer() -> Any:
    harmony = [f"<|{name}|>" for name in "start end message channel constrain call return".split()]
    split = pre.Split(Regex(PRETOKENIZE_REGEX), "isolated")
    family = Family(
        FOLDER.name,
        HERMES_TURNS + harmony,
        {"eos_token": "<|im_end|>"},
        "",
        decoders.ByteLevel(),
        normalizers.NFC(),
        pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=False)]),
        added=[AddedToken(text, normalized=False) for text in HERMES_STEERING],
        corpus=[*CORPUS, *[MARKED] * 3],
    )
    write_json(FOLDER / "tokenizer.json", train(family))
    write_json(FOLDER / "tokenizer_config.json", family.config)
    return PreTrainedTokenizerFast.from_pretrained(FOLDER)


def expected(tokenizer: Any, family: str) -> Json:
    cases = shared_cases() + (qwen_cases() if family == "qwen3_5" else gpt_oss_cases())

    def prompts(folder: Path, name: str) -> list[str]:
        template = (folder / f"{name}.jinja").read_text(encoding="utf-8")
        return [prompt(tokenizer, template, one) for one in cases]

    makers = Path(os.environ["EAGLET_TEST_TEMPLATES"])
    return {
        "cases": [{key: one[key] for key in ("messages", "options")} for one in cases],
        "small": prompts(FOLDER, family),
        "makers": {name: prompts(makers, name) for name in PUBLISHED[family]},
    }


def main() -> None:
    tokenizer = write_tokenizer()
    write_json(FOLDER / "expected.json", {name: expected(tokenizer, name) for name in PUBLISHED})


if __name__ == "__main__":
    main()
