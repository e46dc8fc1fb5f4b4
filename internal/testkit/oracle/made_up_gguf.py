"""Convert a model that bench-kimi kept, with llama.cpp's converter and a made-up vocabulary.

Usage: python made_up_gguf.py LLAMA_CPP_SOURCE MODEL OUTPUT.gguf
"""

import json
import sys
from pathlib import Path
from typing import Any


def set_vocab(model: Any) -> None:
    """Stand in for the converter's own, which takes only tokenizers that it knows."""
    size = model.hparams["vocab_size"]
    model.gguf_writer.add_tokenizer_model("llama")
    model.gguf_writer.add_token_list([f"t{token}" for token in range(size)])
    model.gguf_writer.add_add_bos_token(False)


def main(source: Path, folder: Path, output: Path) -> None:
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    import gguf
    from conversion import get_model_class

    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    converter = get_model_class(architecture)
    converter.set_vocab, converter.no_mtp = set_vocab, True
    converter(folder, gguf.LlamaFileType.MOSTLY_BF16, output).write()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
