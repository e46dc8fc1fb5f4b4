"""Write speculative/chat's fixtures: tiny tokenizers, and what transformers makes of them."""

import json
import random
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer
from transformers import PreTrainedTokenizerFast

PACKAGE = Path(__file__).resolve().parents[3] / "speculative" / "chat"

CORPUS = [
    "The draft proposes tokens, and the target checks them. It's what they've done; we'll see.",
    "Hello world! Hello there, user and assistant: the system is thinking.\n\nThe end.\n\n\n",
    "def main():\n    for i in range(1234567):\n        print(i * 2026)  # <| and |>\n\n",
    "Café crème, naïve, señor. Привет, мир. 你好，世界。 한국어 😀😀",
]

FRAGMENTS = [
    *"The the target Hello world user thinking it's WE'LL I'ſ they've 7 2026 1234567 ½ ٣٤".split(),
    *"Café cafe\u0301 \u212a \u1112\u1161\u11ab 한국어 你好 Привет ש 😀 👩\u200d🚀 🜁".split(),
    *"▁ Ġ <0x41> <| |> < > ... ?! \\ \" ' \ufffd \ufeff \u0323\u0302 \u034f \x00 \x7f \xad".split(),
    *[" ", " ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", " \n "],
    *["\xa0", "\x85", "\x1c", "\u2028", "\u3000"],
]

SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

HEADER_TEMPLATE = """\
{{- bos_token }}
{%- for message in messages %}
    {{- '<|start_header_id|>' + message.role + '<|end_header_id|>\\n\\n' }}
    {{- message.content | trim + '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}
{%- endif %}
"""

TURN_TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
<|im_start|>assistant
"""

THINKING_TEMPLATE = """\
{% for message in messages %}
    {% set answer = message.content %}
    {% if message.role == 'assistant' %}
        {% set answer = answer.split('</think>')[-1].lstrip('\\n') %}
    {% endif %}
{{ '<|im_start|>' + message.role + '\\n' + answer.replace('/quiet', '') + eos_token }}
{% endfor %}
<|im_start|>assistant
{% if enable_thinking is false %}
<think>

</think>

{% endif %}
"""

INSTRUCTION_TEMPLATE = """\
{% for message in messages %}
{% if message.role == 'user' %}{{ bos_token }}[INST] {{ message.content.strip() }} [/INST]
{%- elif message.role == 'assistant' %} {{ message.content.strip() }} {{ eos_token }}
{%- else %}{{ raise_exception('Only user and assistant may follow ' + bos_token) }}
{%- endif %}
{% endfor %}
"""

JOINING_TEMPLATE = "<s>{% for message in messages %}{{ message.content }}{% endfor %} <mask> </s>"


@dataclass
class Family:
    """One pipeline, and the files that go with it."""

    name: str
    markers: list[str]
    config: dict[str, Any]
    template: str
    decoder: Any
    normalizer: Any = None
    pre_tokenizer: Any = None
    single: str | None = None
    model: dict[str, Any] = field(default_factory=dict)
    added: list[AddedToken] = field(default_factory=list)
    # Added tokens without the special flag that are markers all the same.
    steering: list[str] = field(default_factory=list)
    corpus: list[str] = field(default_factory=lambda: CORPUS)


def split_then_bytes(digits: str) -> Any:
    split = pre.Split(Regex(SPLIT % digits), "isolated")
    return pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def families() -> list[Family]:
    turns = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    headers = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    pieces = ["<unk>", "<s>", "</s>"]
    eos_object = {"__type": "AddedToken", "content": "</s>", "normalized": False, "special": True}
    piece_config = {"bos_token": "<s>", "eos_token": eos_object}
    fallback = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
    unspell = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    piece_decoder = decoders.Sequence([*unspell, decoders.Strip(" ", 1, 0)])
    return [
        Family(
            "llama3",
            headers,
            {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"},
            HEADER_TEMPLATE,
            decoders.ByteLevel(),
            pre_tokenizer=split_then_bytes("{1,3}"),
            single="<|begin_of_text|> $A",
            model={"ignore_merges": True},
        ),
        Family(
            "smollm2",
            turns,
            {"eos_token": "<|im_end|>"},
            TURN_TEMPLATE,
            decoders.ByteLevel(),
            pre_tokenizer=pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)]),
        ),
        Family(
            "qwen",
            turns,
            {"bos_token": None, "eos_token": "<|im_end|>"},
            THINKING_TEMPLATE,
            decoders.ByteLevel(),
            normalizer=normalizers.NFC(),
            pre_tokenizer=split_then_bytes(""),
            added=[AddedToken(text, normalized=False) for text in ["<think>", "</think>"]],
            steering=["<think>", "</think>"],
        ),
        Family(
            "llama2",
            pieces,
            piece_config,
            INSTRUCTION_TEMPLATE,
            piece_decoder,
            normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
            single="<s> $A",
            model=fallback,
            added=[AddedToken("thinking", normalized=True)],
        ),
        Family(
            "metaspace",
            pieces,
            piece_config,
            INSTRUCTION_TEMPLATE,
            piece_decoder,
            pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False),
            single="<s> $A",
            model=fallback,
        ),
        Family(
            "unknowns",
            [*pieces, "<mask>"],
            piece_config,
            JOINING_TEMPLATE,
            decoders.Metaspace(),
            pre_tokenizer=pre.Sequence([pre.Digits(False), pre.Metaspace()]),
            single="<s> $A </s>",
            model={"unk_token": "<unk>", "fuse_unk": True},
            added=[AddedToken("<mask>", special=True, lstrip=True, rstrip=True)],
        ),
        Family(
            "prefixspace",
            turns,
            {"eos_token": "<|im_end|>"},
            TURN_TEMPLATE,
            decoders.ByteLevel(),
            pre_tokenizer=pre.Sequence([pre.Split("?", "isolated"), pre.ByteLevel()]),
        ),
    ]


def train(family: Family) -> dict[str, Any]:
    """Return the family's tokenizer.json."""
    tokenizer = Tokenizer(models.BPE(**family.model))
    tokenizer.normalizer = family.normalizer
    tokenizer.pre_tokenizer = family.pre_tokenizer
    tokenizer.decoder = family.decoder
    byte_level = isinstance(family.decoder, decoders.ByteLevel)
    trainer = BpeTrainer(
        vocab_size=420 if byte_level else 200,
        special_tokens=family.markers,
        initial_alphabet=pre.ByteLevel.alphabet() if byte_level else [],
        max_token_length=12,
        show_progress=False,
    )
    tokenizer.train_from_iterator(family.corpus, trainer)

    file = json.loads(tokenizer.to_str())
    vocab = file["model"]["vocab"]
    if family.model.get("byte_fallback"):
        vocab.update({f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)})
    if family.model.get("ignore_merges"):
        vocab["'LL"] = len(vocab)  # No merge makes it.
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(family.added)
    if family.single:
        used = [(text, vocab[text]) for text in family.single.split() if text != "$A"]
        template = processors.TemplateProcessing(single=family.single, special_tokens=used)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])

    file = json.loads(tokenizer.to_str())
    if family.name in ("smollm2", "llama2"):  # The older spelling.
        file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    return file


def awkward_text(rng: random.Random, extra: list[str]) -> str:
    return "".join(rng.choices(FRAGMENTS + extra, k=rng.randint(1, 9)))


def with_renamed_markers(folder: Path, markers: list[str]) -> Any:
    """Load the folder with its markers spelled differently, so that messages cannot hold one.

    A marker that the template searches a message for keeps its spelling.
    """
    with tempfile.TemporaryDirectory() as scratch:
        for path in folder.iterdir():
            text = path.read_text(encoding="utf-8")
            for number, marker in enumerate(markers):
                text = re.sub(rf"(?<!split\('){re.escape(marker)}", f"⟦{number}⟧", text)
            (Path(scratch) / path.name).write_text(text, encoding="utf-8")
        return PreTrainedTokenizerFast.from_pretrained(scratch)


def conversation(*contents: str) -> list[dict[str, str]]:
    roles = ["user", "assistant"]
    return [{"role": roles[i % 2], "content": text} for i, text in enumerate(contents)]


def chat_case(oracle: Any, messages: list[dict[str, str]], **variables: Any) -> dict[str, Any]:
    case: dict[str, Any] = {"messages": messages, "variables": variables}
    try:
        case["ids"] = oracle.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False, **variables
        )
    except TemplateError as error:
        case["error"] = str(error)
    return case


def expected_values(folder: Path, family: Family) -> dict[str, Any]:
    rng = random.Random(family.name)
    oracle = PreTrainedTokenizerFast.from_pretrained(folder)
    plain_added = [token.content for token in family.added if not token.special]

    texts = ["", " ", "Hello world", " Hello", "WE'LL", "1234567", "a" + "\u0302\u0323" * 17]
    texts += [f"a {marker} b{marker}" for marker in family.markers + plain_added]
    texts += [awkward_text(rng, family.markers + plain_added) for _ in range(50)]
    prompts = [{"text": text, "ids": oracle(text).input_ids} for text in texts]
    if isinstance(family.decoder, decoders.ByteLevel):  # Any ids, so mostly broken UTF-8.
        prompts += [{"ids": rng.choices(range(len(oracle)), k=12)} for _ in range(15)]
    for prompt in prompts:
        prompt["decoded"] = oracle.decode(prompt["ids"], skip_special_tokens=True)

    ordinary = [
        conversation("\n\nHello <| there |> <"),
        conversation("\x1c Hello\xa0\n", "<think>\nhm\n</think>\n\nThe end.", ">"),
        [{"role": "system", "content": ""}, *conversation("Hello")],
        *[conversation(*(awkward_text(rng, plain_added) for _ in range(3))) for _ in range(4)],
    ]
    renamed = with_renamed_markers(folder, family.markers + family.steering)
    chats, marker_chats = [], []
    for messages in ordinary:
        if any(marker in m["content"] for m in messages for marker in family.steering):
            marker_chats.append(chat_case(renamed, messages))
        else:
            chats.append(chat_case(oracle, messages))
    chats.append(chat_case(oracle, conversation("Hello"), enable_thinking=False))

    end = oracle.eos_token
    with_markers = [
        conversation(" ".join(family.markers), end, f"a{end}b"),
        conversation(end[:2], end[2:], f"{end[:2]}/quiet{end[2:]}"),
        [{"role": f"user{end}", "content": "Hello"}],
    ]
    marker_chats += [chat_case(renamed, messages) for messages in with_markers]
    return {
        "size": len(oracle),
        "end": oracle.eos_token_id,
        "prompts": prompts,
        "chats": chats,
        "markerChats": [case for case in marker_chats if "ids" in case],
    }


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def main() -> None:
    for family in families():
        folder = PACKAGE / "testdata" / family.name
        shutil.rmtree(folder, ignore_errors=True)
        write_json(folder / "tokenizer.json", train(family))
        write_json(folder / "tokenizer_config.json", family.config)
        (folder / "chat_template.jinja").write_text(family.template, encoding="utf-8")
        write_json(folder / "expected.json", expected_values(folder, family))


if __name__ == "__main__":
    main()
