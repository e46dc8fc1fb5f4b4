"""Time Pillow on the images in a folder, and leave its pixels there for BenchmarkPhotos.

Usage: python picture_speed.py DIR
Needs only Pillow.
"""

import math
import sys
import time
from pathlib import Path

from PIL import Image

from picture_fixtures import load

# This is about the most that Kimi K2.5 looks at.
PIXELS = 16384 * 14 * 14


def main() -> None:
    for path in sorted(Path(sys.argv[1]).iterdir()):
        if path.suffix == ".rgb":
            continue
        file, start = path.read_bytes(), time.perf_counter()
        image = load(file)
        decoded, scale = time.perf_counter(), min(1, math.sqrt(PIXELS / image.width / image.height))
        image.resize(
            (int(image.width * scale), int(image.height * scale)), Image.Resampling.BICUBIC
        )
        decoding, resizing = 1000 * (decoded - start), 1000 * (time.perf_counter() - decoded)
        print(f"{path.name}: {decoding:.0f} ms to decode, {resizing:.0f} ms to resize")
        path.with_name(path.name + ".rgb").write_bytes(image.tobytes())


if __name__ == "__main__":
    main()
