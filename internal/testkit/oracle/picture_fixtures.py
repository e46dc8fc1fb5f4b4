"""Write speculative/internal/picture/testdata: small files of every kind, and Pillow's pixels.

Needs only Pillow.
"""

import base64
import hashlib
import io
import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import PIL
from PIL import Image, ImageOps, PngImagePlugin

TESTDATA = Path(__file__).resolve().parents[3] / "speculative/internal/picture/testdata"

Files = Iterator[tuple[str, bytes]]

# Each is a width and a height, and those after resizing.
RESIZES = [
    (1, 1, 5, 3), (7, 5, 1, 1), (40, 31, 40, 9), (40, 31, 13, 31), (53, 37, 52, 36),
    (30, 20, 71, 45), (64, 9, 21, 30), (3, 500, 2, 17), (10000, 100, 7168, 71),
    (1003, 801, 515, 411), (4032, 3024, 2069, 1551),
]  # fmt: skip


def load(file: bytes) -> Image.Image:
    """Do what transformers' load_image does with a file."""
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def noise(count: int) -> bytes:
    return hashlib.shake_128(b"eaglet").digest(count)


def noisy(mode: str, width: int = 7, height: int = 5) -> Image.Image:
    return Image.frombytes(mode, (width, height), noise(4 * width * height))


def saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation: int, endian: str = ">") -> bytes:
    tags = Image.Exif()
    tags.endian = endian
    tags[0x10F], tags[0x112] = "maker", orientation
    return tags.tobytes()


def chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def raw_png(color: int, depth: int, before: bytes = b"", after: bytes = b"") -> bytes:
    """Make 5 by 3 pixels of a kind that Pillow cannot write. The first is zero."""
    row = -(-5 * depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color] // 8)
    rows = [bytes(row // 5) + noise(row)[row // 5 :], b"\0" + noise(row)[1:], noise(2 * row)[row:]]
    if depth == 16:
        rows[0] = bytes(value * (i % 2) for i, value in enumerate(rows[0]))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 5, 3, depth, color, 0, 0, 0))
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + head + before + data + after + chunk(b"IEND", b"")


def pngs() -> Files:
    for color, depths in {0: (1, 2, 4, 8, 16), 2: (8, 16), 4: (8, 16), 6: (8, 16)}.items():
        for depth in depths:
            yield f"type {color}, {depth} bits", raw_png(color, depth)
            if color < 4:
                key = chunk(b"tRNS", bytes(2 + 2 * color))
                yield f"type {color}, {depth} bits, keyed", raw_png(color, depth, key)
    colors = chunk(b"PLTE", noise(3 * 16))
    yield "paletted", raw_png(3, 4, colors)
    yield "paletted, transparent", raw_png(3, 4, colors + chunk(b"tRNS", bytes(range(0, 96, 8))))
    yield "past the palette", raw_png(3, 8, colors)
    yield "gamma", raw_png(2, 8, chunk(b"gAMA", struct.pack(">I", 100000)))
    yield "animated", saved(noisy("RGB"), "PNG", save_all=True, append_images=[noisy("L")])
    for turn in range(10):
        yield f"orientation {turn}", saved(noisy("P", 3, 2).convert("L"), "PNG", exif=exif(turn))
    yield "tall, turned", saved(noisy("1", 3, 70), "PNG", exif=exif(7, "<"))
    yield "late EXIF", raw_png(2, 8, after=chunk(b"eXIf", exif(6)[6:]))
    profile = PngImagePlugin.PngInfo()
    profile.add_text("Raw profile type exif", f"\nexif\n 50\n{exif(8).hex()}\n", zip=True)
    yield "raw profile", saved(noisy("L"), "PNG", pnginfo=profile)
    for compressed in (False, True):
        xmp = PngImagePlugin.PngInfo()
        xmp.add_itxt("XML:com.adobe.xmp", "<tiff:Orientation>6<", zip=compressed)
        yield f"XMP, compressed {compressed}", saved(noisy("L"), "PNG", pnginfo=xmp)
    yield "EXIF over XMP", saved(noisy("L"), "PNG", pnginfo=xmp, exif=exif(1))


def gifs() -> Files:
    image = noisy("L", 17, 19).point(lambda value: value % 4).convert("P")
    image.putpalette(noise(12))
    plain, clear = saved(image, "GIF", interlace=False), saved(image, "GIF", transparency=2)
    yield "plain", plain
    yield "interlaced, transparent", clear
    yield "animated", saved(image, "GIF", save_all=True, append_images=[image.rotate(90)])
    for name, file in {"plain": plain, "transparent": clear}.items():
        moved = file.replace(b",\0\0\0\0", b",\2\0\3\0", 1)
        yield f"{name}, overhanging", moved
        yield f"{name}, inset", moved[:6] + struct.pack("<HH", 25, 24) + moved[10:]
    table, frame = plain[13:25], plain[25:]
    bare = plain[:10] + b"\0\0\0"
    yield "no table", bare + frame
    yield "own table", plain[:25] + frame[:9] + b"\x81" + table[::-1] + frame[10:]
    yield "short table", plain[:10] + b"\x80\0\0" + table[:6] + frame


def webps() -> Files:
    yield "lossless", saved(noisy("RGB"), "WEBP", lossless=True)
    yield "lossless, transparent", saved(noisy("RGBA"), "WEBP", lossless=True, exact=True)
    yield "turned", saved(noisy("RGB"), "WEBP", lossless=True, exif=exif(6))
    yield "XMP", saved(noisy("RGB"), "WEBP", lossless=True, xmp=b'tiff:Orientation="8"')
    for width, height in (1, 1), (18, 6), (17, 19):
        yield f"lossy {width} by {height}", saved(noisy("RGB", width, height), "WEBP")
    yield "lossy, transparent", saved(noisy("RGBA"), "WEBP")
    inset = Image.new("RGBA", (14, 12))
    inset.paste(noisy("RGB"), (4, 2))
    for lossless in (False, True):
        options = {"save_all": True, "append_images": [inset.rotate(90)], "lossless": lossless}
        yield f"animated, lossless {lossless}", saved(inset, "WEBP", **options)


def jpegs(image: Image.Image) -> Files:
    """Pillow writes only three ratios, so the others are made by editing a header."""
    files = {ratio: saved(image, "JPEG", subsampling=ratio, optimize=True) for ratio in range(3)}
    yield "4:4:4", files[0]
    yield "4:2:2", files[1]
    yield "4:2:0", files[2]
    yield "4:4:0", files[1].replace(b"\x03\x01\x21", b"\x03\x01\x12")
    yield "4:1:1", files[2].replace(b"\x03\x01\x22", b"\x03\x01\x41")


def flat_jpegs() -> Files:
    """All decoders agree on a flat block, so these show the later steps to the byte."""
    blocks = noisy("RGB", 2, 2).resize((32, 32), Image.Resampling.NEAREST)
    yield from jpegs(blocks)
    yield "odd size", saved(blocks.crop((0, 0, 17, 19)), "JPEG", optimize=True)
    yield "narrow", saved(blocks.crop((0, 0, 4, 32)), "JPEG", optimize=True)
    yield "progressive", saved(blocks, "JPEG", progressive=True)
    yield "restarts", saved(blocks, "JPEG", restart_marker_blocks=1, optimize=True)
    yield "gray", saved(blocks.convert("L"), "JPEG", optimize=True)
    yield "RGB", saved(blocks, "JPEG", keep_rgb=True, optimize=True)
    adobe, file = b"\xff\xee\0\x0eAdobe\0\x64" + bytes(5), saved(blocks, "JPEG", optimize=True)
    yield "RGB, 4:2:0", file[:2] + adobe + file[20:]
    inks = noisy("CMYK", 4, 3).resize((32, 24), Image.Resampling.NEAREST)
    yield "CMYK", saved(inks, "JPEG", optimize=True)
    wide = blocks.crop((0, 0, 32, 20))
    yield "turned", saved(wide, "JPEG", exif=exif(6, "<"), optimize=True)
    yield "XMP", saved(wide, "JPEG", xmp=b'tiff:Orientation="5"', optimize=True)
    yield "two pictures", saved(wide, "MPO", save_all=True, append_images=[blocks], optimize=True)


def case(file: bytes, exact: bool = True) -> dict[str, Any]:
    image = load(file)
    found = {"file": base64.b64encode(file).decode(), "width": image.width, "height": image.height}
    if exact:
        return found | {"sha256": hashlib.sha256(image.tobytes()).hexdigest()}
    return found | {"pixels": base64.b64encode(image.tobytes()).decode()}


def resized(width: int, height: int, *size: int) -> dict[str, Any]:
    """Half of the values are 0 or 255, so that many sums are clipped."""
    image = noisy("RGB", width, height).point(lambda value: min(max(2 * value - 128, 0), 255))
    pixels = image.resize((size[0], size[1]), Image.Resampling.BICUBIC).tobytes()
    return {"sizes": [width, height, *size], "sha256": hashlib.sha256(pixels).hexdigest()}


def main() -> None:
    assert PIL.__version__ == "11.3.0", "later versions resize tall images in another order"
    kinds = {"PNG": pngs(), "GIF": gifs(), "WebP": webps(), "JPEG, flat": flat_jpegs()}
    files = {f"{kind}, {name}": case(file) for kind in kinds for name, file in kinds[kind]}
    files["JPEG, noise"] = case(saved(noisy("RGB", 21, 18), "JPEG", optimize=True), exact=False)
    expected = {"files": files, "resizes": [resized(*sizes) for sizes in RESIZES]}
    TESTDATA.mkdir(exist_ok=True)
    (TESTDATA / "pillow.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
