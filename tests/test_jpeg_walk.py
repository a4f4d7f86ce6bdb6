"""Damage inside the JPEGs that a library decodes."""

import io

import numpy as np
import pytest
from PIL import Image

from headrace.errors import DataError
from headrace.jpeg_layout import SOUND, SURPLUS
from headrace.readers import jpeg_header, jpeg_walk
from headrace.readers.jpeg_index import Entries
from headrace.readers.samples import Samples
from tests.support import as_bytes, assert_close, encode, picture, pillow, run

END = b"\xff\xd9"


def verdicts(files):
    batch = Samples.packed(np.concatenate(as_bytes(files)), np.array([[len(file)] for file in files]))
    headers = jpeg_header.parse(batch.data, batch.offsets, batch.shapes[:, 0])
    return jpeg_walk.verdicts_of(Entries(batch, headers), np.flatnonzero(headers[:, jpeg_header.SCAN]))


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


def test_the_walk_needs_every_byte_of_a_sound_file_and_no_more():
    files = list(assorted(100))
    assert (verdicts(files) == SOUND).all()
    assert (verdicts([file[: -4 if file[-4] == 0xFF else -3] + END for file in files]) > SURPLUS).all()


def test_zeros_that_begin_between_two_scans_are_damage():
    whole = encode(picture(40, 40), progressive=True)
    assert verdicts([whole[: whole.rindex(b"\xff\xda") - 1] + bytes(99) + END]) > SURPLUS


def test_a_cut_between_scans_is_an_error_unless_a_valid_file_is_left():
    decode = lambda file: run(lambda fn, _, x: fn.decoders.image(x), as_bytes([file]))
    whole = encode(picture(40, 40), progressive=True)
    kept = whole[: whole.rindex(b"\xff\xc4")]
    assert_close(decode(kept + END), [pillow(kept + END)])
    grey = encode(picture(8, 8, 1))
    frame = grey.index(b"\xff\xc0")  # With two more components, its one scan is the first of three.
    luma = (
        grey[: frame + 3] + b"\x11" + grey[frame + 4 : frame + 9] + b"\3\1\x11\0\2\x11\0\3\x11\0" + grey[frame + 13 :]
    )
    for file in (kept, luma):
        with pytest.raises(DataError, match="cut short"):
            decode(file)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.95])
def test_a_mended_download_is_an_error_whatever_the_crop(share):
    whole = encode(picture(90, 90), progressive=True)
    kept = whole[: int(share * len(whole))]
    assert_close(run(lambda fn, _, x: fn.decoders.image(x), as_bytes([whole])), [pillow(whole)])
    for file in (kept + END, kept + bytes(len(whole)) + END, kept + bytes(99)):
        with pytest.raises(DataError, match=r"cut short.*, in sample 1"):
            run(lambda fn, _, x: fn.decoders.image_crop(x, crop=(1, 1), crop_pos_y=0), as_bytes([whole, file]))
