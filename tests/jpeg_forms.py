"""JPEGs in forms that Pillow does not write, made by editing or recoding ones that it does."""

import io
import itertools
import re
import struct

import numpy as np
from PIL import Image

from tests.support import encode, picture


def segments(file):
    """The header's (marker, body) pairs, and the coded data with the end marker."""
    at, found = 2, []
    while not found or found[-1][0] != 0xDA:
        (size,) = struct.unpack_from(">H", file, at + 2)
        found.append((file[at + 1], file[at + 4 : at + 2 + size]))
        at += 2 + size
    return found, file[at:]


def assemble(header, coded, fill=b""):
    parts = (fill + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in header)
    return b"\xff\xd8" + b"".join(parts) + coded


def without_tables(file):
    header, coded = segments(file)
    return assemble([segment for segment in header if segment[0] != 0xC4], coded)


def with_fill_bytes(file):
    header, coded = segments(file)
    return assemble(header, re.sub(b"\xff[\xd0-\xd9]", lambda marker: b"\xff\xff" + marker[0], coded), b"\xff")


def with_sampling(across, down, height, width, seed, **options):
    """Luma with so many blocks in an MCU: a 4:2:2 or 4:2:0 picture with the same count, under another frame header."""
    rows, columns, count = -(-height // (8 * down)), -(-width // (8 * across)), across * down
    pixels = picture(rows * (16 if count == 4 else 8), columns * 16, seed=seed)
    header, coded = segments(encode(pixels, subsampling=count // 2, **options))
    frame = struct.pack(">BHHBBB", 8, height, width, 3, 1, across << 4 | down)
    return assemble([(marker, frame + body[8:] if marker in (0xC0, 0xC1) else body) for marker, body in header], coded)


def with_factors(factors, height, width, seed):
    """Any blocks across and down for each component, as a grey picture's blocks under another header."""
    mcus = -(-height // (8 * max(down for _, down in factors))) * -(
        -width // (8 * max(across for across, _ in factors))
    )
    blocks = mcus * sum(across * down for across, down in factors)
    header, coded = segments(encode(picture(8, 8 * blocks, 1, seed) // 16 + 120))
    components = [(number + 1, across << 4 | down, 0) for number, (across, down) in enumerate(factors)]
    copies = [(0xC4, bytes([body[0] | 1]) + body[1:]) for marker, body in header if marker == 0xC4]
    bodies = {
        0xC0: struct.pack(">BHHB", 8, height, width, 3) + bytes(itertools.chain(*components)),
        0xDA: bytes([3, 1, 0x00, 2, 0x11, 3, 0x01, 0, 63, 0]),
    }
    return assemble([*copies, *((marker, bodies.get(marker, body)) for marker, body in header)], coded)


def random_jpeg(random, largest=150):
    height, width = random.integers(1, largest, 2).tolist()
    seed, form = int(random.integers(1000)), random.integers(9)
    options = {
        "quality": int(random.choice([5, 50, 75, 95, 100])),
        "optimize": bool(random.integers(2)),
        "orientation": int(random.integers(1, 9)),
        "restart_marker_blocks": int(random.choice([0, 0, 0, 1, 2, 7, 50])),
    }
    if random.integers(8) == 0:
        options |= {"qtables": [list(itertools.islice(itertools.cycle([3, 300, 20]), 64))] * 2, "quality": -1}
    pixels = picture(height, width, seed=seed)
    if random.integers(4) == 0:  # Flat areas give optimised DC tables that lack most sizes.
        pixels = np.broadcast_to(np.linspace(0, 255, width).astype(np.uint8)[:, None], pixels.shape).copy()
    if form < 3:
        file = encode(pixels, subsampling=int(form), **options)
    elif form < 6:
        file = with_sampling(*[(1, 2), (4, 1), (1, 4)][form - 3], height, width, seed, **options)
    elif form < 8:
        file = encode(pixels[..., :1], subsampling=2 * int(form - 6), **options)
    else:
        file = encode(pixels, keep_rgb=True, subsampling=0, **options)
    if not options["optimize"] and random.integers(3) == 0:
        file = without_tables(file)
    return with_fill_bytes(file) if random.integers(4) == 0 else file


def assorted(count):
    random = np.random.default_rng(0)
    for index in range(count):
        pixels = picture(*random.integers(1, 90, 2), seed=index) // random.choice([1, 1, 16, 255]).astype(np.uint8)
        Image.fromarray(pixels).convert(random.choice(["L", "RGB", "RGB", "CMYK"])).save(
            file := io.BytesIO(),
            "JPEG",
            progressive=index % 4 > 0,
            quality=int(random.choice([30, 75, 100])),
            subsampling=int(random.integers(3)),
            restart_marker_blocks=int(random.choice([0, 0, 1, 7])),
        )
        yield file.getvalue()
