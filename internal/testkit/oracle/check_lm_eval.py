"""Compare lm-eval's GSM8K answers from examples/serve with those of its transformers backend.

    check_lm_eval.py reference TRAIN TEST reference.json
    check_lm_eval.py served TRAIN TEST served.json
    check_lm_eval.py compare reference.json served.json

TRAIN and TEST hold GSM8K problems, one {"question", "answer"} object a line.
The reference run keeps each answer in a database beside its output, and resumes from that.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, TypedDict

import lm_eval
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

# The most that rounding the cache to 16 bits is taken to move the gap between two logits.
NEAR_TIE = 0.02


class Answer(TypedDict):
    prompt: str
    text: str
    correct: bool


def local_task(train: Path, test: Path) -> dict[str, Any]:
    """Return lm-eval's own GSM8K task, reading local files."""
    source = Path(lm_eval.__file__).parent / "tasks" / "gsm8k" / "gsm8k.yaml"
    task = yaml.safe_load(source.read_text())
    del task["tag"]
    return task | {
        "task": "gsm8k_local",
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {"train": str(train), "test": str(test)}},
    }


def evaluate(
    args: argparse.Namespace, backend: str, settings: dict[str, Any], cache: str | None = None
) -> None:
    results = lm_eval.simple_evaluate(
        model=backend,
        model_args=settings,
        tasks=[local_task(args.train, args.test)],
        num_fewshot=5,
        limit=args.questions,
        use_cache=cache,
    )
    samples = sorted(results["samples"]["gsm8k_local"], key=lambda sample: sample["doc_id"])
    answers = [
        Answer(prompt=s["arguments"][0][0], text=s["resps"][0][0], correct=bool(s["exact_match"]))
        for s in samples
        if s["filter"] == "strict-match"
    ]
    args.out.write_text(json.dumps(answers, indent=1))
    print(f"{sum(answer['correct'] for answer in answers)} of {len(answers)} correct")


def reference(args: argparse.Namespace) -> None:
    settings = {"pretrained": args.model, "dtype": "float32", "device": "cpu"}
    # lm-eval keys its cache by request alone, so each model needs a file of its own.
    cache = args.out.with_name(f"{args.out.stem}-{args.model.replace('/', '--')}")
    evaluate(args, "hf", settings, str(cache))


def served(args: argparse.Namespace) -> None:
    settings = {
        "model": args.model,
        "base_url": args.url + "/v1/completions",
        "num_concurrent": 128,
        "tokenized_requests": False,
        "max_retries": 1,  # one attempt, so that no failure is hidden
        "timeout": 7200,
    }
    evaluate(args, "local-completions", settings)


@torch.no_grad()
def divergence(model: Any, tokenizer: Any, prompt: str, text: str) -> tuple[int, float]:
    """Decode greedily until the model leaves text.

    Return that step, and the lead of its best logit over the best that would have followed text.
    """
    ids, cache = tokenizer(prompt, return_tensors="pt").input_ids, None
    tokens: list[int] = []

    def follows(token: int) -> bool:
        spelled = tokenizer.decode([*tokens, token])
        if token == tokenizer.eos_token_id:
            return tokenizer.decode(tokens) == text
        return text.startswith(spelled.rstrip("\ufffd"))

    while True:
        output = model(ids, cache=cache, use_cache=True)
        logits, candidates = (part.tolist() for part in output.logits[0, -1].topk(20))
        if not follows(candidates[0]):
            rivals = (x for x, token in zip(logits, candidates, strict=True) if follows(token))
            return len(tokens), logits[0] - next(rivals, float("-inf"))
        tokens.append(candidates[0])
        ids, cache = torch.tensor([tokens[-1:]]), output.cache


def compare(args: argparse.Namespace) -> None:
    wanted: list[Answer] = json.loads(args.reference.read_text())
    got: list[Answer] = json.loads(args.served.read_text())
    if [answer["prompt"] for answer in wanted] != [answer["prompt"] for answer in got]:
        sys.exit("the two runs had different prompts")
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    gaps = []
    for question, (want, have) in enumerate(zip(wanted, got, strict=True)):
        if want["text"] != have["text"]:
            step, gap = divergence(model, tokenizer, have["prompt"], have["text"])
            print(f"question {question}: differs from token {step}, logit gap {gap:.2g}")
            gaps.append(gap)
    print(f"{len(got) - len(gaps)} of {len(got)} answers are identical")
    if any(gap > NEAR_TIE for gap in gaps):
        sys.exit(f"a gap above {NEAR_TIE} is not a near tie")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--questions", type=int, default=40)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="where serve listens")
    commands = parser.add_subparsers(required=True)
    for run, paths in [
        (reference, ["train", "test", "out"]),
        (served, ["train", "test", "out"]),
        (compare, ["reference", "served"]),
    ]:
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        for path in paths:
            command.add_argument(path, type=Path)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
