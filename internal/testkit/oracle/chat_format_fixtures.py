"""Write digests of the prompts that apply_chat_template makes for each format of tool calls.

EAGLET_TEST_TEMPLATES names the folder trl/chat_templates of trl 1.21.0, which holds the makers'
templates as they publish them. Granite's tokenizer and template are downloaded.
"""

import copy
import json
import os
import re
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers import AddedToken, decoders
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import _compile_jinja_template

from chat_fixtures import PACKAGE, Family, split_then_bytes, train, write_json
from chat_tool_fixtures import CLOCK, HERMES_STEERING, HERMES_TURNS, WEATHER, Message, say
from kimi_tokenizer_fixtures import digest
from kimi_typescript_fixtures import text_digest

FOLDER = PACKAGE / "testdata" / "formats"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"

PUBLISHED = """
    qwen2_5 qwen3 qwen3_instruct_2507 qwen3_thinking_2507
    qwen3_coder qwen3_coder_next
    llama3_1 llama3_2
    deepseekv3 deepseekv3_v2 deepseekv3_v3 deepseekv3_v4 deepseekv3_v5 deepseek_r1_distill
    mistral_7b_v0_3 mistral_nemo mistral_medium_3_5
""".split()

SPECIAL = [
    *HERMES_TURNS,
    *"<|start_of_role|> <|end_of_role|> <|tool_call|>".split(),
    *"<|start_header_id|> <|end_header_id|> <|eot_id|> <|python_tag|>".split(),
    *"[INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]".split(),
    *"[TOOL_CALLS] [CALL_ID] [ARGS]".split(),
]
# DeepSeek does not flag its markers.
UNFLAGGED = [
    *HERMES_STEERING,
    *["<｜User｜>", "<｜Assistant｜>", "<｜tool▁sep｜>"],
    *[
        f"<｜tool▁{part}▁{edge}｜>"
        for part in ["call", "calls", "output", "outputs"]
        for edge in ["begin", "end"]
    ],
]

EDIT = {
    "name": "edit",
    "description": ' Edits a "file". ',
    "parameters": {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "It's\nnew.", "default": None},
            "line": {"type": ["integer", "null"], "maximum": 2.0, "default": 12345678901234567890},
            "force": {"type": "boolean", "default": False},
            "ratio": {"anyOf": [{"type": "number"}], "minimum": 1e-7, "maximum": 1234567.5},
            "more": {"type": "object", "properties": {}, "enum": [{"é": "'"}, None, 1.0]},
        },
        "additionalProperties": False,
    },
}
EDITED: dict[str, Any] = {
    "text": 'é <"x">\n007\n',
    "line": None,
    "force": True,
    "ratio": 2.0,
    "big": 12345678901234567890,
    "more": {"a": [1, None, "b"]},
    "list": [],
}


def exchange(content: str, *made: tuple[str, str, Any]) -> list[Message]:
    """Return an assistant's turn and its results, from the id, name and arguments of each call."""
    calls = [
        {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
        }
        for id, name, arguments in made
    ]
    results = [say("tool", f' {{"{name}": "é"}}\n', tool_call_id=id) for id, name, _ in made]
    return [say("assistant", content) | {"tool_calls": calls}, *results]


def conversations() -> list[dict[str, Any]]:
    question = [say("system", "Be brief.\n"), say("user", " Rain in 北京?")]
    weather = ("a1B2c3D4e", "get_weather", {"place": [39.9, 100.0]})
    one_call = [*question, *exchange("", weather)]
    named = {
        "question": question,
        "no system turn": question[1:],
        "one call": one_call,
        "text and a call": [
            *question[1:],
            *exchange("Let me look.", ("edit00001", "edit", EDITED)),
        ],
        "two calls": [*question, *exchange("", weather, ("clock0001", "clock.now", {}))],
        "two rounds": [
            *one_call,
            say("assistant", "Yes.", reasoning_content="It rains."),
            say("user", "And now?"),
            *exchange("", ("clock0002", "clock.now", {})),
            *exchange("", ("edit00002", "edit", EDITED)),
        ],
        "reasoning in text": [*question, say("assistant", "a</think>b</think>c"), say("user", "d")],
    }
    return [
        {"name": name + suffix, "messages": messages, "tools": tools}
        for name, messages in named.items()
        for suffix, tools in [("", [WEATHER, CLOCK, EDIT]), (", no tools", [])]
    ]


def template_messages(template: str, case: dict[str, Any]) -> list[Message]:
    """Give each past call the form that the template's makers ask for."""
    messages: list[Message] = copy.deepcopy(case["messages"])
    for message in (m for m in messages if "tool_calls" in m):
        functions = [call["function"] for call in message["tool_calls"]]
        if not re.search(r"arguments('\])? \+", template):  # DeepSeek's join them as text.
            for function in functions:
                function["arguments"] = json.loads(function["arguments"])
        if "tool_calls" not in template:  # Granite's take what the model wrote.
            marker = "<|tool_call|>" if "available_tools" in template else "<tool_call>"
            written = marker + json.dumps(functions, ensure_ascii=False)
            message["content"] = "\n\n".join(filter(None, [message["content"], written]))
        elif re.search(r"'assistant' and \w+\['content'\] is not none", template):
            message["content"] = None  # To these, a turn with content has no calls.
    return messages


def render(template: str, tokenizer: Any, case: dict[str, Any], variables: dict[str, Any]) -> str:
    messages = template_messages(template, case)
    tools = [{"type": "function", "function": function} for function in case["tools"]]
    variables = variables | {"tools": tools or None, "add_generation_prompt": True}
    if any(message["content"] is None for message in messages):
        # apply_chat_template now drops the key, and so cannot render these templates' calls.
        variables |= tokenizer.special_tokens_map
        return _compile_jinja_template(template).render(messages=messages, **variables)
    return tokenizer.apply_chat_template(
        messages, chat_template=template, tokenize=False, **variables
    )


def prompts(template: str, tokenizer: Any) -> list[dict[str, Any]]:
    # The tests do the same, so that no prompt has the date.
    template = template.replace("strftime_now(", "(")
    settings: list[tuple[bool | None, dict[str, bool]]] = [(None, {})]
    if switch := re.search(r"\b(enable_)?thinking(?= is defined)", template):
        settings.append((switch[0] == "thinking", {switch[0]: switch[0] == "thinking"}))
    made = []
    for case in conversations():
        if case["tools"] and not re.search(r"\btools\b", template):
            continue  # Such a template drops them, and eaglet declares them itself.
        for thinking, variables in settings:
            prompt: dict[str, Any] = {"conversation": case["name"], "thinking": thinking}
            try:
                text = render(template, tokenizer, case, variables)
            except TemplateError as error:
                if type(error) is not TemplateError:  # That is the template's own refusal.
                    raise
                made.append(prompt | {"error": str(error)})
                continue
            prompt["text"] = text_digest(text)
            if "b</think>c" not in text:  # A message's marker is a token only to transformers.
                prompt["ids"] = digest(tokenizer.encode(text, add_special_tokens=False))
            made.append(prompt)
    return made


def write_tokenizer() -> Any:
    family = Family(
        FOLDER.name,
        SPECIAL,
        {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"},
        "",
        decoders.ByteLevel(),
        pre_tokenizer=split_then_bytes(""),
        added=[AddedToken(text, normalized=False) for text in UNFLAGGED],
    )
    write_json(FOLDER / "tokenizer.json", train(family))
    write_json(FOLDER / "tokenizer_config.json", family.config)
    return PreTrainedTokenizerFast.from_pretrained(FOLDER)


def main() -> None:
    tiny, granite = write_tokenizer(), PreTrainedTokenizerFast.from_pretrained(GRANITE)
    published = [Path(os.environ["EAGLET_TEST_TEMPLATES"], f"{name}.jinja") for name in PUBLISHED]
    expected = {
        "conversations": conversations(),
        "granite": prompts(granite.chat_template, granite),
    } | {
        group: {path.name: prompts(path.read_text(encoding="utf-8"), tiny) for path in paths}
        for group, paths in [("small", sorted(FOLDER.glob("*.jinja"))), ("published", published)]
    }
    write_json(FOLDER / "expected.json", expected)


if __name__ == "__main__":
    main()
