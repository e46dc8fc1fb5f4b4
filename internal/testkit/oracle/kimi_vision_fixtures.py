"""Write a tiny tower for the `kimi` checkpoint, and what transformers makes of images with it."""

import hashlib
import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    Kimi_K25Config,
    Kimi_K25ForConditionalGeneration,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)

import kimi_fixtures
import target_fixtures
from fixture_files import empty_folder, floats, write_config, write_expected, write_tensors
from greedy import decode
from random_weights import seeded
from routing import without_routing_ties

SPECIAL = ["[PAD]", "[BOS]", "<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_middle|>"]
SPECIAL += ["<|media_begin|>", "<|media_content|>", "<|media_pad|>", "<|media_end|>"]
PLACEHOLDER = SPECIAL.index("<|media_pad|>")
NEW_TOKENS = 24

TEMPLATE = """\
{%- for message in messages -%}
{{ '<|im_assistant|>' if message.role == 'assistant' else '<|im_user|>' }}{{ message.role -}}
<|im_middle|>
{%- if message.content is string -%}{{ message.content }}{%- else -%}
{%- for part in message.content -%}
{%- if part.type in ('image', 'image_url') -%}
{{ '<|media_begin|>image<|media_content|><|media_pad|><|media_end|>\\n' }}
{%- else -%}{{ part.text }}{%- endif -%}
{%- endfor -%}
{%- endif -%}
<|im_end|>
{%- endfor -%}
{%- if add_generation_prompt -%}<|im_assistant|>assistant<|im_middle|>{%- endif -%}
"""

PATCH, MERGE = 3, 2
VISION_CONFIG: dict[str, Any] = kimi_fixtures.CONFIG["vision_config"] | {
    "patch_size": PATCH,
    "init_pos_emb_height": 7,
    "init_pos_emb_width": 7,
    "vt_hidden_size": 48,
    "vt_intermediate_size": 40,
    "vt_num_attention_heads": 4,
    "vt_num_hidden_layers": 2,
    "mm_hidden_size": 48,
    "merge_type": "sd2_tpool",
    "pos_emb_type": "divided_fixed",
    "projector_hidden_act": "gelu",
    "projector_ln_eps": 0.05,
}
CONFIG = kimi_fixtures.CONFIG | {
    "media_placeholder_token_id": PLACEHOLDER,
    "vision_config": VISION_CONFIG,
}
PROCESSOR: dict[str, Any] = {
    "in_patch_limit": 96,
    "patch_limit_on_one_side": 15,
    "patch_size": PATCH,
    "merge_kernel_size": MERGE,
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.3, 0.5, 0.4],
    "fixed_output_tokens": None,
}

# The first two have too many patches, the third is only padded, and the last is too wide.
IMAGES = {"wide.png": (53, 37), "twin.png": (53, 37), "tall.png": (10, 29), "strip.png": (90, 17)}
CASES = [["wide.png"], ["twin.png"], ["tall.png", "wide.png", "strip.png"]]


def is_tower(name: str) -> bool:
    return "vision_tower." in name or "mm_projector." in name


def transformers_config() -> Kimi_K25Config:
    config = kimi_fixtures.transformers_config(CONFIG)
    config.image_token_id = PLACEHOLDER
    config.projection_layer_norm_eps = VISION_CONFIG["projector_ln_eps"]
    return config


def saved_tensors(model: PreTrainedModel) -> dict[str, torch.Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return {n: t for n, t in kimi_fixtures.read_tensors(Path(folder)).items() if is_tower(n)}


def random_tower() -> dict[str, torch.Tensor]:
    """Return tensors by their published names. They have few values, so that they compress."""
    tower = {}
    for saved, like in saved_tensors(
        Kimi_K25ForConditionalGeneration(transformers_config())
    ).items():
        name = kimi_fixtures.published_name(saved)
        noise = torch.randint(-2, 3, like.shape, generator=seeded(f"kimi-vision/{name}")) / 2
        if like.dim() == 1:
            values = noise / 4 + name.endswith(".weight")
        elif "pos_emb" in name:
            values = noise
        else:
            values = 2 * noise / math.sqrt(like[0].numel())
        tower[name] = values.to(torch.bfloat16)
    return tower


def load(tower: dict[str, torch.Tensor]) -> PreTrainedModel:
    text = kimi_fixtures.read_tensors(kimi_fixtures.FOLDER)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tensors(folder, {n: t for n, t in text.items() if not is_tower(n)} | tower)
        shutil.copy(kimi_fixtures.FOLDER / "config.json", folder)
        config = transformers_config()
        return target_fixtures.load(folder, Kimi_K25ForConditionalGeneration, config=config)


def write_tokenizer(folder: Path) -> PreTrainedTokenizerFast:
    pieces = SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet())
    pairs = [(first, second) for first in "tshnrlmdw" for second in "aeiouy"]
    pieces += ["".join(pair) for pair in pairs]
    assert len(pieces) == kimi_fixtures.TEXT_CONFIG["vocab_size"]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, pairs))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_expected(folder / "tokenizer_config.json", {"eos_token": "<|im_end|>"})
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE)


def draw(name: str, width: int, height: int) -> Image.Image:
    """Return cells of random colours, whose edges make the resize overshoot."""
    cells = torch.randint(4, (height // 2 + 1, width // 2 + 1, 3), generator=seeded(name)) * 85
    pixels = cells.repeat_interleave(2, 0).repeat_interleave(2, 1)[:height, :width]
    return Image.fromarray(pixels.to(torch.uint8).numpy())


def fit(image: Image.Image) -> torch.Tensor:
    """Resize by Pillow, and pad with black, as Moonshot's processor does."""
    side = PROCESSOR["patch_limit_on_one_side"] * PATCH
    patches = math.prod(max(1, length // PATCH) for length in image.size)
    scale = min(1, math.sqrt(PROCESSOR["in_patch_limit"] / patches), side / max(image.size))
    width, height = (min(max(1, int(length * scale)), side) for length in image.size)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    unit = PATCH * MERGE
    return torch.from_numpy(np.pad(pixels, ((0, -height % unit), (0, -width % unit), (0, 0))))


def inputs(fitted: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    mean, deviation = (torch.tensor(PROCESSOR[key]) for key in ("image_mean", "image_std"))
    grids = [
        ((pixels / 255 - mean) / deviation).unfold(0, PATCH, PATCH).unfold(1, PATCH, PATCH)
        for pixels in fitted
    ]
    return {
        "pixel_values": torch.cat([grid.flatten(0, 1) for grid in grids]),
        "image_grid_thw": torch.tensor([[1, *grid.shape[:2]] for grid in grids]),
    }


def describe(model: Any, pixels: torch.Tensor) -> dict[str, Any]:
    (features,) = model.model.get_image_features(**inputs([pixels])).pooler_output
    return {
        "width": pixels.shape[1],
        "height": pixels.shape[0],
        "sha256": hashlib.sha256(pixels.numpy().tobytes()).hexdigest(),
        "features": floats(features.round(decimals=5)),
    }


def run_case(
    model: PreTrainedModel, tokenizer: Any, names: list[str], fitted: dict[str, torch.Tensor]
) -> dict[str, Any]:
    """Try questions until one's answer has no near tie, and does not end."""
    images = inputs([fitted[name] for name in names])

    def answer(prompt: list[int]) -> dict[str, Any] | None:
        tokens, logprobs = decode(model, prompt, NEW_TOKENS, range(len(SPECIAL)), **images)
        if len(tokens) < NEW_TOKENS:
            return None
        return {"prompt": prompt, "tokens": tokens, "logprobs": floats(logprobs)}

    for attempt in range(200):
        text = f"What is in picture {attempt}?"
        content = [{"type": "image"} for _ in names] + [{"type": "text", "text": text}]
        messages = [{"role": "user", "content": content}]
        counts = iter((images["image_grid_thw"].prod(1) // MERGE**2).tolist())
        prompt = []
        for token in tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids:
            prompt += [token] * (next(counts) if token == PLACEHOLDER else 1)
        if case := without_routing_ties(model, answer)(prompt):
            return {"images": names, "text": text} | case
    raise RuntimeError(f"no usable question about {names}")


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    folder = empty_folder("kimi-vision")
    tower = random_tower()
    write_tensors(folder, tower)
    write_config(folder, CONFIG)
    write_expected(folder / "preprocessor_config.json", {"media_proc_cfg": PROCESSOR})
    model, tokenizer, fitted = load(tower), write_tokenizer(folder), {}
    for name, size in IMAGES.items():
        draw(name, *size).save(folder / name, optimize=True)
        fitted[name] = fit(Image.open(folder / name))

    saved = saved_tensors(model)
    for name, tensor in saved.items():  # Saving renames them, and changes nothing else.
        assert torch.equal(tensor, tower[kimi_fixtures.published_name(name)].float()), name
    expected = {
        "images": {name: describe(model, pixels) for name, pixels in fitted.items()},
        "cases": [run_case(model, tokenizer, names, fitted) for names in CASES],
        "saved_names": {kimi_fixtures.published_name(name): name for name in sorted(saved)},
        "saved_config": saved_config(),
    }
    write_expected(folder / "expected.json", expected)


def saved_config() -> Any:
    """Return what transformers writes to config.json for a tower in its own spelling."""
    config = transformers_config()
    config.vision_config = type(config.vision_config)(
        **{
            key: value
            for key, value in config.vision_config.to_dict().items()
            if hasattr(type(config.vision_config), key)
        }
    )
    return json.loads(config.to_json_string())


if __name__ == "__main__":
    main()
