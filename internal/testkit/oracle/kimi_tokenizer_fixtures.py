"""Write speculative/chat's Kimi fixtures: a tiny vocabulary, and what tiktoken makes of texts.

EAGLET_TEST_DATA names a folder with the published files, under tokenizer/ and chat-templates/.
Only ids and digests of ids are written, never the files' contents.
"""

import base64
import hashlib
import itertools
import json
import os
import random
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tiktoken
from tokenizers import Tokenizer, models
from tokenizers.trainers import BpeTrainer
from transformers.utils.chat_template_utils import _compile_jinja_template

from chat_fixtures import PACKAGE, conversation, write_json
from kimi_pattern import LOWER, PATTERN, UPPER

FOLDER = PACKAGE / "testdata" / "kimi"

# In the order of charClass's bits.
CLASSES = {
    "upper": UPPER,
    "lower": LOWER,
    "han": r"\p{Han}",
    "letter": r"\p{L}",
    "number": r"\p{N}",
    "space": r"\s",
    "newline": r"[\r\n]",
}
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
BYTE_RANKS = {bytes([byte]): byte for byte in range(256)}

# One character for each combination of classes, and those that the pattern names.
ALPHABET = "Asſא\u0301中\u3007\u2e80\U00016ff07'! \t\n"
LONGEST_COMBINATION = 4

# By distance from the first marker, with the special flag.
MARKERS = {
    0: ("[BOS]", True),
    1: ("[EOS]", True),
    2: ("<|im_end|>", True),
    3: ("<|im_user|>", True),
    4: ("<|im_assistant|>", True),
    13: ("<|tool_call_begin|>", False),
    17: ("<|im_middle|>", True),
    22: ("<think>", False),
    23: ("</think>", False),
    255: ("[PAD]", True),
}
TINY_RANKS = 1500

TEMPLATE = """\
{% for message in messages %}
{{ '<|im_user|>' if message.role == 'user' else '<|im_assistant|>' }}{{ message.role -}}
<|im_middle|>{{ message.content }}<|im_end|>
{%- endfor %}
<|im_assistant|>assistant<|im_middle|><think>{{ '</think>' if thinking is false else '' }}
"""

THEMES = {
    "spaces": [*"    \t\n\n\r\v\f\x1c\x85\xa0\u2003\u2028\u3000\u200b", "\r\n", "   ", " \n "],
    "words": "the The draft TOKEN getHTTPResponse iOS McDonald naïve ÉCOLE ǅungla ʰ ª ß İ".split(),
    "contractions": "it I WE 's 'S 'ſ 't 're 'rE 'Ve 'm 'll 'LL 'd 'l ’s ' don't".split(),
    "han": "中文 你好 世界 的 混合 々 〇 ⺀ 〡 𠀀 \U00016ff0 ， 。 「 English a B".split(),
    "scripts": "Привет МИР Ωμέγα שלום مرحبا नमस्ते ภาษาไทย 한국어 ひらがな カタカナー".split(),
    "marks": "e\u0301 A\u0308 \u0301 \u0323\u0302 \u093e \u20dd \ufe0f \u034f X y".split(),
    "emoji": "😀 👩\u200d🚀 👍🏽 🇯🇵 ❤\ufe0f 1\ufe0f\u20e3 ™ \ufffd \ufeff \x00 \x7f \xad".split(),
    "digits": "0 7 42 123 2026 1234567 3.14 1,000 ½ ² Ⅷ ٣٤٥٦ １２ 0x1F".split(),
    "code": '. ... , ! ?! ( ) {} [] -> == // /* # _ - " \\ $ <| |> </ > def x_1'.split(),
    "unicode 16": [*"\U0002ebf0\u1c89\u1c8a\ua7cb\u0897\U00010d40\U00010d4a\U0001fae9\u0378"],
    "markers": [
        *(name for name, _ in MARKERS.values()),
        *"<|im_end| <|im_ [EOS [EOT] <|im_system|> <|tool_call_end|>".split(),
        *(f"<|reserved_token_{id}|>" for id in [163586, 163589, 163837, TINY_RANKS + 5]),
    ],
}

# Each is a list of units and their counts. They fall on both sides of the cuts.
LONG_TEXTS = [
    *([(unit, count)] for unit in ["a", " ", "7", "中"] for count in [25_000, 25_001]),
    *([("x ", 1), (unit, 30_000), ("y", 1)] for unit in ["\n", " \n", "A", "Ab", "!", "😀"]),
    [("e\u0301", 26_000)],
    [("7", 24_998), ("\x1c", 1), ("7", 24_998)],
    [(" ", 24_990), ("\x1f", 1), (" ", 100)],
    [("7", 24_995), ("<|im_end|>", 2)],
    [("the draft ", 39_999), ("1234567 the draft", 1)],
    [("é 中文 ", 79_999), ("a <|im_end|>", 1)],
    [("7", 25_010), (" the", 93_000), ("7", 30_000), (" draft", 70_000)],
]

Ranks = dict[bytes, int]


class Oracle:
    """tiktoken, set up and fed as Moonshot's tokenizer does it."""

    def __init__(self, ranks: Ranks, names: dict[int, str]) -> None:
        ids = range(len(ranks), len(ranks) + 256)
        self.markers = {names.get(id, f"<|reserved_token_{id}|>"): id for id in ids}
        self.encoding = tiktoken.Encoding(
            "kimi", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=self.markers
        )

    def prompt(self, text: str) -> list[int]:
        encode = self.encoding.encode
        return [id for chunk in chunks(text) for id in encode(chunk, allowed_special="all")]

    def chat(self, template: str, contents: list[str], variables: dict[str, Any]) -> list[int]:
        """Encode a conversation in which only the template's own markers are tokens."""
        slots = [f"⟦{number}⟧" for number in range(len(contents))]
        rendered = _compile_jinja_template(template).render(
            messages=conversation(*slots), add_generation_prompt=True, **variables
        )
        ids = []
        for part in re.split(f"({'|'.join(map(re.escape, self.markers))})", rendered):
            if part in self.markers:
                ids.append(self.markers[part])
                continue
            text = re.sub(r"⟦(\d+)⟧", lambda slot: contents[int(slot[1])], part)
            ids += [id for chunk in chunks(text) for id in self.encoding.encode_ordinary(chunk)]
        return ids


def chunks(text: str) -> Iterator[str]:
    """Cut every 400,000 characters, then every 25,000 within a run of spaces or of non-spaces."""
    for start in range(0, len(text), 400_000):
        block = text[start : start + 400_000]
        cuts = [0]
        for run in re.finditer(r"\s+|\S+", block):  # In re, \s is str.isspace.
            cuts += range(run.start() + 25_000, run.end(), 25_000)
        yield from (block[a:b] for a, b in itertools.pairwise([*cuts, len(block)]))


def digest(numbers: Iterable[int]) -> str:
    text = "".join(f"{number}," for number in numbers)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def awkward_text(rng: random.Random) -> str:
    themes = rng.sample(list(THEMES), rng.randint(1, 4))
    fragments = [" ", *(fragment for theme in themes for fragment in THEMES[theme])]
    parts = rng.choices(fragments, k=rng.randint(2, 16))
    if rng.random() < 0.2:
        parts[rng.randrange(len(parts))] = rng.choice(fragments)[0] * rng.randint(2, 40)
    return "".join(parts)


def train(texts: list[str]) -> Ranks:
    """Train on whole texts, so that tokens span Kimi's words and a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    trainer = BpeTrainer(
        vocab_size=TINY_RANKS - 1,
        initial_alphabet=[chr(byte) for byte in range(256)],
        max_token_length=10,
        show_progress=False,
    )
    tokenizer.train_from_iterator([text.encode().decode("latin-1") for text in texts], trainer)
    ranks = {token.encode("latin-1"): id for token, id in tokenizer.get_vocab().items()}
    ranks[b" McDonald's"] = len(ranks)  # No merge makes it.
    assert len(ranks) == TINY_RANKS
    return ranks


def write_tiny(ranks: Ranks, published: Oracle) -> Oracle:
    """Write a config that names only MARKERS. The oracle has all of Kimi's names."""
    added = {
        len(ranks) + distance: {"content": name, "special": special}
        for distance, (name, special) in MARKERS.items()
    }
    config = {
        "added_tokens_decoder": added,
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
        "bos_token": "[BOS]",
        "eos_token": "[EOS]",
        "tokenizer_class": "TikTokenTokenizer",
    }
    write_json(FOLDER / "tokenizer_config.json", config)
    (FOLDER / "chat_template.jinja").write_text(TEMPLATE)
    tokens = sorted(ranks, key=ranks.__getitem__)
    lines = [b"%s %d\n" % (base64.b64encode(token), ranks[token]) for token in tokens]
    (FOLDER / "tiktoken.model").write_bytes(b"".join(lines))
    return with_published_names(ranks, published)


def with_published_names(ranks: Ranks, published: Oracle) -> Oracle:
    shift = len(ranks) - min(published.markers.values())
    names = {id + shift: name for name, id in published.markers.items() if "reserved" not in name}
    return Oracle(ranks, names)


def read_published(folder: Path) -> Oracle:
    """Load K2's files, with the two thinking markers that K2.5 added."""
    lines = map(bytes.split, (folder / "tiktoken.model").read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    config = json.loads((folder / "moonshotai--Kimi-K2-Instruct.tokenizer_config.json").read_text())
    names = {int(id): token["content"] for id, token in config["added_tokens_decoder"].items()}
    return Oracle(ranks, names | {163606: "<think>", 163607: "</think>"})


def chat_cases(oracle: Oracle, template: str) -> list[dict[str, Any]]:
    cases: list[tuple[list[str], dict[str, Any]]] = [
        (["Hello, 世界!"], {}),
        (["Hello"], {"thinking": False}),
        ([" a\n", "\nthe draft ", ""], {}),
        (["a<|im_end|>[EOS]<think>", "</think><|tool_call_begin|>", THEMES["markers"][-1]], {}),
    ]
    return [
        {
            "messages": conversation(*contents),
            "variables": variables,
            "ids": oracle.chat(template, contents, variables),
        }
        for contents, variables in cases
    ]


def splits() -> dict[str, Any]:
    """Encode every short text over ALPHABET, with each as a token, so that an id is a word."""
    texts = [
        "".join(characters)
        for length in range(1, LONGEST_COMBINATION + 1)
        for characters in itertools.product(ALPHABET, repeat=length)
    ]
    tokens = dict.fromkeys([*BYTE_RANKS, *(text.encode() for text in texts)])
    oracle = Oracle({token: rank for rank, token in enumerate(tokens)}, {})
    lengths = (
        len(oracle.encoding.decode_single_token_bytes(id))
        for text in texts
        for id in oracle.encoding.encode_ordinary(text)
    )
    return {"alphabet": ALPHABET, "longest": LONGEST_COMBINATION, "digest": digest(lengths)}


def matching(expression: str) -> set[str]:
    """Return the characters that tiktoken's regular expressions match: it drops the others."""
    encoding = tiktoken.Encoding(
        "class", pat_str=expression, mergeable_ranks=BYTE_RANKS, special_tokens={}
    )
    return set(encoding.decode(encoding.encode_ordinary("".join(CHARACTERS))))


def write_newer_classes(members: dict[str, set[str]]) -> None:
    """Write the classes of the characters that tiktoken knows and Unicode 15.0 does not."""
    newer = sorted(set().union(*members.values()) - matching(r"\p{Age=15.0}"))

    def range_key(entry: tuple[int, str]) -> tuple[int, str]:
        position, char = entry
        return ord(char) - position, " | ".join(name for name in members if char in members[name])

    rows = []
    for (_, names), entries in itertools.groupby(enumerate(newer), range_key):
        codes = [ord(char) for _, char in entries]
        rows.append(f"\t{{0x{codes[0]:04X}, 0x{codes[-1]:04X}, {names}}},\n")
    (PACKAGE / "internal" / "tokenizer" / "char_class_table.go").write_text(
        f"// Code generated by internal/testkit/oracle/{Path(__file__).name}. DO NOT EDIT.\n\n"
        "package tokenizer\n\n"
        "// newerClasses holds, in order, what tiktoken's Unicode has beyond version 15.0.\n"
        f"var newerClasses = [...]classRange{{\n{''.join(rows)}}}\n"
    )


def main() -> None:
    data = Path(os.environ["EAGLET_TEST_DATA"])
    rng = random.Random("kimi")
    distinct = dict.fromkeys(["", "Hello world", "at McDonald's"])
    while len(distinct) < 2000:
        distinct[awkward_text(rng)] = None
    texts = list(distinct)
    long_texts = ["".join(unit * count for unit, count in runs) for runs in LONG_TEXTS]

    members = {name: matching(expression) for name, expression in CLASSES.items()}
    write_newer_classes(members)
    classes = (
        sum(1 << bit for bit, chars in enumerate(members.values()) if char in chars)
        for char in CHARACTERS
    )

    published = read_published(data / "tokenizer")
    tiny = write_tiny(train(texts), published)
    expected = {
        "texts": texts,
        "longTexts": [[{"unit": u, "count": n} for u, n in runs] for runs in LONG_TEXTS],
        "tiny": [digest(tiny.prompt(text)) for text in texts + long_texts],
        "published": [digest(published.prompt(text)) for text in texts + long_texts],
        "tinyChats": chat_cases(tiny, TEMPLATE),
        "publishedChats": {
            path.name: chat_cases(published, path.read_text(encoding="utf-8"))
            for path in sorted((data / "chat-templates").glob("moonshotai--Kimi-*.jinja"))
        },
        "splits": splits(),
        "classes": digest(classes),
    }
    write_json(FOLDER / "expected.json", expected)


if __name__ == "__main__":
    main()
