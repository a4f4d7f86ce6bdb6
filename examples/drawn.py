"""Small data sets of drawn digits, for an example that is given no data. They are removed when Python exits."""

import atexit
import io
import json
import random
import shutil
import tempfile
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from headrace.readers.caffe import write_encoded

_font = cache(ImageFont.load_default)


def _folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="headrace-example-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _glyph(digit: int, size: int, dice: random.Random) -> Image.Image:
    """A mask of so many pixels a side, with the digit at a random size, place, weight and slant."""
    mask, centre = Image.new("L", (size, size)), [size * dice.uniform(0.42, 0.58) for _ in "xy"]
    font = _font(round(size * dice.uniform(0.65, 0.9)))
    ImageDraw.Draw(mask).text(centre, str(digit), 255, font, "mm", stroke_width=dice.randrange(2))
    return mask.rotate(dice.uniform(-20, 20), Image.Resampling.BILINEAR)


def _scene(digits: list[int], dice: random.Random) -> tuple[Image.Image, list[list[int]]]:
    """Bright digits on a dark ground, and the x, y, width and height of each."""
    picture = Image.new("RGB", (dice.randrange(96, 160), dice.randrange(96, 160)), tuple(dice.choices(range(100), k=3)))
    boxes = []
    for digit in digits:
        mask = _glyph(digit, dice.randrange(64, 96) // len(digits), dice)
        x, y = (dice.randrange(side - mask.width) for side in picture.size)
        picture.paste(tuple(dice.choices(range(150, 256), k=3)), (x, y), mask)
        left, top, right, bottom = mask.getbbox()
        boxes.append([x + left, y + top, right - left, bottom - top])
    return picture, boxes


def class_folders(train: int = 160, val: int = 40) -> Path:
    """As ImageNet's: `train` and `val` each have a folder of JPEGs for each class."""
    root, dice = _folder(), random.Random(0)
    for part, count in (("train", train), ("val", val)):
        for index in range(count):
            (folder := root / part / str(index % 10)).mkdir(parents=True, exist_ok=True)
            _scene([index % 10], dice)[0].save(folder / f"{index}.jpg")
    return root


def coco_files(count: int = 64) -> tuple[Path, Path]:
    """A folder of JPEGs, some with no object, and their annotations."""
    root, dice, images, objects = _folder(), random.Random(0), [], []
    for index in range(count):
        picture, boxes = _scene(digits := dice.choices(range(10), k=index % 4), dice)
        picture.save(root / f"{index}.jpg")
        images.append({"id": index, "file_name": f"{index}.jpg", "width": picture.width, "height": picture.height})
        for digit, box in zip(digits, boxes):
            objects.append({"id": len(objects), "image_id": index, "category_id": digit + 1, "bbox": box})
    categories = [{"id": digit + 1, "name": str(digit)} for digit in range(10)]
    (file := root / "train.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )
    return root, file


def digits_lmdb(count: int, seed: int) -> Path:
    """As MNIST's: a Caffe LMDB of grey digits, 28 pixels a side."""
    dice, records = random.Random(seed), []
    for digit in dice.choices(range(10), k=count):
        _glyph(digit, 28, dice).save(file := io.BytesIO(), "PNG")
        records.append((str(digit), file.getvalue(), digit))
    write_encoded(path := _folder(), records)
    return path
