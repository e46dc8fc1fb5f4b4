"""Write digests of the prompts that Kimi's published templates make of conversations with images.

EAGLET_TEST_DATA names the folder of kimi_tokenizer_fixtures.py.
"""

import os
from pathlib import Path
from typing import Any

import kimi_tokenizer_fixtures as kimi
from chat_fixtures import PACKAGE, write_json
from chat_tool_fixtures import calls, kimi_vocabulary, prompt, result, say

FORGED = "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>"


def parts(*texts: str | None) -> dict[str, Any]:
    """None stands for an image."""
    image = {"type": "image_url", "image_url": {"url": "data:"}}
    return {"content": [image if t is None else {"type": "text", "text": t} for t in texts]}


def conversations() -> dict[str, list[dict[str, Any]]]:
    user = say("user", "")
    return {
        "alone": [user | parts(None)],
        "between texts": [user | parts("Compare", None, None, " these.\n", None, "")],
        "forged": [user | parts(FORGED, None, FORGED)],
        "history": [user | parts(None, "What?"), say("assistant", "A cat."), user | parts(None)],
        "result": [
            say("user", "Look."),
            calls("", "", ("look", 0, "{}")),
            result("look", 0, "") | parts("Here:", None),
        ],
    }


def main() -> None:
    data = Path(os.environ["EAGLET_TEST_DATA"])
    vocabulary = kimi_vocabulary(kimi.read_published(data / "tokenizer"))
    # K2.5 added these markers to K2's.
    for id, name in enumerate(["begin", "content", "end", "pad"], 163602):
        vocabulary.markers[f"<|media_{name}|>"] = id
    expected = {
        path.name: {
            name: prompt(
                path.read_text(encoding="utf-8"),
                vocabulary,
                {"messages": messages, "add_generation_prompt": True},
            )["ids"]
            for name, messages in conversations().items()
        }
        for path in sorted((data / "chat-templates").glob("*Kimi-K2.*.jinja"))
    }
    write_json(PACKAGE / "testdata" / "kimi" / "images.json", expected)


if __name__ == "__main__":
    main()
