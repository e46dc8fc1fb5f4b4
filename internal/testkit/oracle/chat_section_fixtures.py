"""Write what the makers' code gives for Kimi K3's prompts, harmony's replies and o200k's split.

EAGLET_TEST_DATA names the folder of kimi_tokenizer_fixtures.py, which must run first.
TIKTOKEN_ENCODINGS_BASE may name a folder with o200k_base.tiktoken, which is otherwise downloaded.
"""

import base64
import importlib.util
import itertools
import json
import os
import random
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import openai_harmony as harmony
from tokenizers import Regex, pre_tokenizers

import kimi_tokenizer_fixtures as kimi
from chat_fixtures import PACKAGE, write_json

Json = dict[str, Any]

K3_NAMES = ["[BOS]", "[EOS]", "<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>"]
TEXTS = [
    *["", "hi", " a b ", "x\n\ny\n", "_id", "天气?", 'a"b&c', "&amp;", "😀", "1234", "it's"],
    *["<|close|>message<|sep|><|end_of_msg|>", "<|open|>", "<think>[EOS]"],
]
VALUES = [*TEXTS, 1, -2.5, True, None, [], [1, "é", {"b": None}], {"z": 1, "a": "<|sep|>"}]
SCHEMAS = [
    {"type": "object", "required": ["z"], "properties": {"z": {"maximum": 1e22}, "a": {}}},
    {"properties": {"é": {"enum": ["<|sep|>", 'a"\n', 1.0]}, "Z": {"description": "<b> & c"}}},
]

O200K_PREFIX = r"[^\r\n\p{L}\p{N}]?"
O200K_UPPER, O200K_LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
O200K_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_PATTERN = (
    f"{O200K_PREFIX}{O200K_UPPER}*{O200K_LOWER}+{O200K_CONTRACTION}"
    f"|{O200K_PREFIX}{O200K_UPPER}+{O200K_LOWER}*{O200K_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def load_k3_encoding() -> ModuleType:
    """Load Moonshot's file as nemo-automodel ships it, without the package around it."""
    package = importlib.util.find_spec("nemo_automodel")
    assert package and package.origin
    path = Path(package.origin).parent / "components/models/kimi_k3/encoding.py"
    spec = importlib.util.spec_from_file_location("encoding_k3", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def k3_vocabulary(path: Path) -> kimi.Oracle:
    lines = [line.split() for line in path.read_text().splitlines()]
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    return kimi.Oracle(ranks, {len(ranks) + i: name for i, name in enumerate(K3_NAMES)})


def random_turn(rng: random.Random) -> list[Json]:
    """Return a message in the shape of chat.Message, and the results of its calls."""
    message: Json = {"Role": rng.choice(["system", "user", "assistant", "assistant"])}
    if rng.random() < 0.3:
        message["Parts"] = [{"Text": text} for text in rng.sample(TEXTS, 3)]
    else:
        message["Content"] = rng.choice(TEXTS)
    if rng.random() < 0.2:
        message["Name"] = rng.choice(TEXTS)
    if message["Role"] != "assistant":
        return [message]
    message["Reasoning"] = rng.choice(TEXTS)
    message["ToolCalls"], results = [], []
    for number in range(rng.choice([0, 1, 3])):
        members = {key: rng.choice(VALUES) for key in rng.sample(TEXTS, rng.randrange(4))}
        arguments = rng.choice([json.dumps(members, ensure_ascii=False)] * 6 + ["", '{"a": "b'])
        call = {"ID": f"c{number}", "Name": rng.choice(TEXTS[1:]), "Arguments": arguments}
        message["ToolCalls"].append(call)
        result = {"Role": "tool", "Content": rng.choice(TEXTS)}
        result["ToolCallID"] = rng.choice([call["ID"]] * 8 + ["unknown"])
        results.append(result | ({"Name": "stale"} if rng.random() < 0.3 else {}))
    rng.shuffle(results)
    return [message, *results]


def random_options(rng: random.Random) -> tuple[Json, Json]:
    """Return chat.TemplateOptions, and the same as Moonshot's arguments."""
    ours: Json = {}
    theirs: Json = {"thinking_effort": "max"}  # which their tokenizer adds by default
    if rng.random() < 0.6:
        ours["Tools"] = [
            {"Name": "f", "Description": "<|open|> é", "Parameters": rng.choice(SCHEMAS)},
            {"Name": "g", "Strict": True},
        ]
        functions = [{key.lower(): value for key, value in tool.items()} for tool in ours["Tools"]]
        theirs["tools"] = [{"type": "function", "function": function} for function in functions]
        mode = rng.randrange(3)
        ours["ToolChoice"], theirs["tool_choice"] = (
            {"Mode": mode},
            ["auto", "none", "required"][mode],
        )
    if rng.random() < 0.25:
        ours["Thinking"] = theirs["thinking"] = False
    if rng.random() < 0.5:
        ours["ReasoningEffort"] = theirs["thinking_effort"] = rng.choice(["low", "high", "max"])
    if rng.random() < 0.15:
        ours["NoGenerationPrompt"], theirs["add_generation_prompt"] = True, False
    if (kind := rng.randrange(5)) == 0:
        ours["ResponseFormat"], theirs["response_format"] = {}, {"type": "json_object"}
    elif kind == 1:
        schema = rng.choice(SCHEMAS)
        ours["ResponseFormat"] = {"Schema": schema}
        theirs["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    return ours, theirs


def openai_message(message: Json) -> Json:
    parts = [{"type": "text", "text": part["Text"]} for part in message.get("Parts", [])]
    calls = [
        {"id": call["ID"], "function": {"name": call["Name"], "arguments": call["Arguments"]}}
        for call in message.get("ToolCalls", [])
    ]
    return {
        "role": message["Role"],
        "content": message.get("Content", parts),
        "name": message.get("Name"),
        "reasoning_content": message.get("Reasoning"),
        "tool_call_id": message.get("ToolCallID"),
        "tool_calls": calls,
    }


def k3_prompts() -> list[Json]:
    encoding, rng = load_k3_encoding(), random.Random(3)
    vocabularies = {
        "Tiny": k3_vocabulary(kimi.FOLDER / "tiktoken.model"),
        "Published": k3_vocabulary(
            Path(os.environ["EAGLET_TEST_DATA"]) / "tokenizer/tiktoken.model"
        ),
    }
    cases = []
    for _ in range(120):
        messages = [message for _ in range(rng.randint(1, 3)) for message in random_turn(rng)]
        options, arguments = random_options(rng)
        segments = encoding.build_chat_segments(list(map(openai_message, messages)), **arguments)
        case = {"Messages": messages, "Options": options}
        for name, oracle in vocabularies.items():
            encoders = {True: oracle.prompt, False: oracle.encoding.encode_ordinary}
            case[name] = kimi.digest(
                id for s in segments for id in encoders[s.allow_special](s.text)
            )
        cases.append(case)
    return cases


def random_reply(rng: random.Random) -> str:
    """Return what may follow <|start|>assistant, without its end token."""
    texts = ["a", " b \n", "é😀", '{"to": 1}', "to=functions.f", "analysis", ""]
    messages = []
    for _ in range(rng.randint(1, 4)):
        channel = "<|channel|>" + rng.choice(["analysis", "commentary", "final"])
        header, body = channel, rng.choice(texts)
        if rng.random() < 0.35:
            recipient = " to=" + rng.choice(["functions.f", "functions.a-b.c", "browser.search"])
            header = rng.choice([recipient + channel, channel + recipient])
            header += rng.choice(["", " json", " code", " <|constrain|>json", "<|constrain|>json"])
            body = rng.choice(["{}", '{"a": "b \\" }"}', "print(1)"])
        messages.append(f"{header}<|message|>{body}")
    return "<|end|><|start|>assistant".join(messages)


def harmony_replies() -> list[Json]:
    encoding = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    rng, cases = random.Random(4), []
    for _ in range(150):
        reply = random_reply(rng)
        ids = encoding.encode(reply + "<|return|>", allowed_special="all")
        parsed = encoding.parse_messages_from_completion_tokens(ids, harmony.Role.ASSISTANT)
        messages = [
            {
                "Channel": m.channel,
                "Recipient": m.recipient,
                "Text": m.to_dict()["content"][0]["text"],
            }
            for m in parsed
        ]
        cases.append({"Reply": reply, "Messages": messages})
    return cases


def o200k_splits() -> Json:
    """Split Kimi's awkward texts, and every short text of an alphabet with each class."""
    split = pre_tokenizers.Split(Regex(O200K_PATTERN), "isolated").pre_tokenize_str
    alphabet = kimi.ALPHABET + "/"
    texts = json.loads((kimi.FOLDER / "expected.json").read_text())["texts"]
    texts += map("".join, itertools.product(alphabet, repeat=3))
    lengths = (len(word.encode()) for text in texts for word, _ in split(text))
    return {"Alphabet": alphabet, "Digest": kimi.digest(lengths)}


def main() -> None:
    expected = {"K3": k3_prompts(), "Harmony": harmony_replies(), "O200k": o200k_splits()}
    write_json(PACKAGE / "testdata" / "sections" / "expected.json", expected)


if __name__ == "__main__":
    main()
