"""Give llguidance's masks, or the time that they take, for Kimi's tokens.

speculative/grammar's tests run this with the path of tiktoken.model, the size of the vocabulary
and its end tokens. Each line of input is a JSON request, and gets one line in answer.

A request has a "schema" as text or a "pattern", and "outputs", each a list of tokens. With "masks",
the answer has the mask before each token, in base64. Without, it has the nanoseconds up to the
first mask, and those of each mask with its token. An output stops after a token that is refused.
"""

import base64
import ctypes
import json
import sys
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import tiktoken
from llguidance import LLMatcher, LLTokenizer
from llguidance.tiktoken import lltokenizer_from_encoding

from kimi_pattern import PATTERN


def load(path: Path, size: int, ends: list[int]) -> LLTokenizer:
    lines = map(bytes.split, path.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    special = {f"<|{id}|>": id for id in range(len(ranks), size)}
    encoding = tiktoken.Encoding(
        "kimi", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=special
    )
    return lltokenizer_from_encoding(encoding, n_vocab=size, eos_token=ends)


def masks(tokenizer: LLTokenizer, request: dict[str, Any]) -> dict[str, Any]:
    # By default, forced bytes allow only the token that the tokenizer would write.
    grammar = '%llguidance {"no_forcing": true}\nstart: '
    if "schema" in request:
        grammar += f"%json {request['schema']}"
    else:
        grammar += "/" + request["pattern"].replace("/", r"\/") + "/"
    start = LLMatcher(tokenizer, grammar, log_level=0)
    if start.is_error():
        return {"refused": start.get_error()}
    outputs = []
    for tokens in request["outputs"]:
        matcher, output = start.deep_copy(), []
        for token in tokens:
            output.append(base64.b64encode(matcher.compute_bitmask()).decode())
            if not matcher.consume_token(token):
                break
        outputs.append(output)
    return {"masks": outputs}


def times(tokenizer: LLTokenizer, request: dict[str, Any]) -> dict[str, Any]:
    mask = (ctypes.c_uint32 * ((tokenizer.vocab_size + 31) // 32))()
    address, size = ctypes.addressof(mask), ctypes.sizeof(mask)
    began = perf_counter_ns()
    start = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(request["schema"]), log_level=0)
    if start.is_error():
        return {"refused": start.get_error()}
    start.unsafe_compute_mask_ptr(address, size)
    compiling = perf_counter_ns() - began
    outputs = []
    for tokens in request["outputs"]:
        matcher, output = start.deep_copy(), []
        compute, consume = matcher.unsafe_compute_mask_ptr, matcher.consume_token
        for token in tokens:
            began = perf_counter_ns()
            compute(address, size)
            allowed = mask[token >> 5] >> (token & 31) & 1 and consume(token)
            output.append(perf_counter_ns() - began)
            if not allowed:
                break
        outputs.append(output)
    return {"compiling": compiling, "times": outputs}


def main() -> None:
    path, size, *ends = sys.argv[1:]
    tokenizer = load(Path(path), int(size), list(map(int, ends)))
    for line in sys.stdin:
        request = json.loads(line)
        answer = masks if request.get("masks") else times
        print(json.dumps(answer(tokenizer, request)), flush=True)


if __name__ == "__main__":
    main()
