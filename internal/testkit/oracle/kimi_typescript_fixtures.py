"""Write what Moonshot's tool_declaration_ts.py makes of random schemas, sound and damaged."""

import hashlib
import importlib.metadata
import importlib.util
import json
import random
import sys
from functools import cache
from typing import Any
from unittest.mock import Mock

from chat_fixtures import PACKAGE, write_json

MODULE = "paddleformers.transformers.kimi_k25.tool_declaration_ts"

NAMES = ["a", "b", "Z", "city", "é", "😀", "\uffee", "two words", "type"]
TEXTS = ["", "a", "One.\n\nTwo.\n", "it's", '"q"', "'\"\\", "中 <b>", "\t\x01\x7f\xa0\u2028"]
NUMBERS = [0, 1, -7, 2.0, -0.0, 0.1, 1e-7, 1e16, 10**25]
SCALARS: list[Any] = [None, True, False, *TEXTS, *NUMBERS]
KINDS = ["string", "number", "integer", "boolean", "null", "object", "array"]
KEYWORDS = [
    *"type enum anyOf items properties required additionalProperties $ref $defs".split(),
    *"description default minimum pattern".split(),
]
BOUNDS = {
    "string": ["minLength", "maxLength", "pattern"],
    "number": ["minimum", "maximum"],
    "integer": ["minimum", "maximum"],
    "array": ["minItems", "maxItems"],
}


@cache
def moonshot_module() -> Any:
    """Load the one file, without the package around it, which needs Paddle."""
    path = importlib.metadata.distribution("paddleformers").locate_file(MODULE.replace(".", "/"))
    spec = importlib.util.spec_from_file_location(MODULE, f"{path}.py")
    assert spec and spec.loader
    sys.modules["paddleformers.utils.log"] = Mock()
    module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def tool_variables(tools: list[dict[str, Any]]) -> dict[str, Any]:
    """Return what the apply_chat_template of Kimi K2.5's tokenizer gives the template."""
    tools = json.loads(json.dumps(tools, sort_keys=True))
    declare = moonshot_module().encode_tools_to_typescript_style
    try:
        return {"tools": tools, "tools_ts_str": declare(tools)}
    except Exception:  # Moonshot falls back to JSON on any failure.
        return {"tools": tools}


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def any_value(rng: random.Random) -> Any:
    items = rng.choices(SCALARS, k=rng.randint(0, 2))
    return rng.choice([rng.choice(SCALARS)] * 3 + [items, dict(zip("za", items, strict=False))])


def object_schema(rng: random.Random, depth: int, references: list[str]) -> dict[str, Any]:
    names = rng.sample(NAMES, rng.randint(0, 3))
    result = {"type": "object", "properties": {n: schema(rng, depth, references) for n in names}}
    if rng.random() < 0.6:
        result["required"] = rng.sample(names, rng.randint(0, len(names)))
    if rng.random() < 0.25:
        result["additionalProperties"] = schema(rng, depth, references)
    return result


def schema(rng: random.Random, depth: int, references: list[str]) -> Any:
    kind = rng.choice(KINDS + ["enum", "union", "anyOf", "reference", "anything"])
    result: dict[str, Any] = {"type": kind}
    if kind == "anything" or depth == 0 and kind in ("object", "array", "anyOf"):
        return rng.choice([True, False, {}, {"type": "object"}, {"type": "array"}])
    if kind == "object":
        result = object_schema(rng, depth - 1, references)
    elif kind == "array":
        result["items"] = schema(rng, depth - 1, references)
    elif kind == "anyOf":
        result = {"anyOf": [schema(rng, depth - 1, references) for _ in range(2)]}
    elif kind == "union":
        result = {"type": rng.sample(KINDS, 2)}
    elif kind == "reference":
        result = {"$ref": rng.choice(references)}
    elif kind == "enum":
        declared = rng.choice([*KINDS[:4], ["null", "string"], ["number"], KINDS[:2]])
        values: list[Any] = TEXTS if "string" in declared else SCALARS
        result = {"enum": rng.sample(values, 2)} | rng.choice([{}, {"type": declared}])
    for bound in BOUNDS.get(kind, []):
        if rng.random() < 0.3:
            result[bound] = rng.choice(TEXTS) if bound == "pattern" else rng.choice(NUMBERS)
    if rng.random() < 0.3:
        result["description"] = rng.choice(TEXTS)
    if rng.random() < 0.2:
        result["default"] = any_value(rng)
    return result


def damage(rng: random.Random, node: dict[str, Any]) -> None:
    """Give one keyword, at any depth, a value that is probably of the wrong type."""
    children = [child for child in node.values() if isinstance(child, dict)]
    if children and rng.random() < 0.8:
        damage(rng, rng.choice(children))
    else:
        node[rng.choice(KEYWORDS)] = any_value(rng)


def function(rng: random.Random) -> dict[str, Any]:
    defined = rng.sample(["Node", "Leaf"], rng.choice([0, 0, 1, 2]))
    references = ["#", *(f"#/$defs/{name}" for name in defined * 2)]
    parameters = object_schema(rng, 2, references)
    if defined:
        parameters["$defs"] = {name: schema(rng, 1, references) for name in defined}
    if rng.random() < 0.3:
        damage(rng, parameters)
    return {"name": rng.choice(NAMES), "description": rng.choice(TEXTS), "parameters": parameters}


def cases(count: int) -> list[dict[str, Any]]:
    """A case has no digest if the conversion fails."""
    rng = random.Random("typescript")
    nested = {"enum": [SCALARS, {"z": None, "a": [{}]}]}  # Python's repr spells these.
    lists: list[list[dict[str, Any]]] = [
        [{"name": "bare"}],
        [{"name": "nested", "parameters": {"properties": {"a": nested}}}],
    ]
    lists += [[function(rng) for _ in range(rng.choice([1, 1, 1, 2]))] for _ in range(count)]
    result = []
    for functions in lists:
        tools = [{"type": "function", "function": f} for f in functions]
        text = tool_variables(tools).get("tools_ts_str")
        result.append({"functions": functions, "digest": text and text_digest(text)})
    return result


if __name__ == "__main__":
    write_json(PACKAGE / "internal" / "typescript" / "testdata" / "expected.json", cases(400))
