"""JPEGs of several scans: their pixels, and their damage."""

import contextlib
import re

import numba
import numpy as np
import pytest

from headrace.errors import DataError
from headrace.jpeg_layout import SOUND, SURPLUS
from headrace.readers import jpeg_header, jpeg_walk
from headrace.readers.jpeg_index import Entries
from headrace.readers.samples import Samples
from headrace.readers.words import deposit, deposit_by_steps
from tests.fuzz_jpeg import mutated
from tests.jpeg_forms import assorted
from tests.support import as_bytes, assert_close, build, encode, picture, pillow, run, samples

END = b"\xff\xd9"


def verdicts(files):
    batch = Samples.packed(np.concatenate(as_bytes(files)), np.array([[len(file)] for file in files]))
    headers = jpeg_header.parse(batch.data, batch.offsets, batch.shapes[:, 0])
    return jpeg_walk.verdicts_of(Entries(batch, headers), np.flatnonzero(headers[:, jpeg_header.SCAN]))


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


def progressive_files(count):
    return [file for file in assorted(count) if b"\xff\xc2\x00\x11" in file or b"\xff\xc2\x00\x0b" in file]


@pytest.mark.parametrize("grey", [False, True])
def test_any_window_of_a_progressive_picture_has_libjpegs_pixels(grey):
    files = [*progressive_files(120), encode(picture(300, 700), progressive=True, quality=98, orientation=6)]
    wholes = run(
        lambda fn, types, x: fn.decoders.image(x, output_type=types.GRAY if grey else types.RGB), as_bytes(files)
    )
    if not grey:
        assert_close(wholes, [pillow(file) for file in files])
    random = np.random.default_rng(1)
    starts = [random.integers(whole.shape[:2], dtype=np.int32) for whole in wholes]
    ends = [random.integers(start, whole.shape[:2], dtype=np.int32) + 1 for start, whole in zip(starts, wholes)]

    def graph(fn, types, x, start, end):
        images = fn.decoders.image(x, output_type=types.GRAY if grey else types.RGB)
        return fn.slice(images, start=start, end=end, axes=(0, 1))

    pipe = build(graph, as_bytes(files), starts, ends)
    assert_close(samples(pipe.run()[0]), [whole[a:c, b:d] for whole, (a, b), (c, d) in zip(wholes, starts, ends)])
    assert pipe.stats().decoded == {"Numba": 1}


def test_a_picture_that_lacks_its_last_scans_is_smoothed_as_libjpeg_does_it():
    whole = encode(picture(60, 60), progressive=True)
    files = [whole[: scan.start()] + END for scan in re.finditer(b"\xff\xda", whole)][1:]
    assert_close(run(lambda fn, _, x: fn.decoders.image(x), as_bytes(files)), [pillow(file) for file in files], 3)


def test_a_changed_progressive_file_is_refused_or_has_libjpegs_pixels():
    random, files, ours = np.random.default_rng(2), progressive_files(60), 0
    for number in range(300):
        data = mutated(random, files[number % len(files)])
        pipe = build(lambda fn, _, x: fn.decoders.image(x), [data])
        with contextlib.suppress(DataError):
            (got,) = samples(pipe.run()[0])
            if "Numba" in pipe.stats().decoded:
                assert_close([got], [pillow(data.tobytes())])
                ours += 1
    assert ours > 60


def test_both_ways_to_deposit_bits_agree():
    words = np.random.default_rng(3).integers(2**64, size=(50, 2), dtype=np.uint64)
    quick, slow = numba.njit(lambda bits, places: deposit(bits, places)), numba.njit(deposit_by_steps)
    assert slow(np.uint64(0b101), np.uint64(0b11010)) == 0b10010
    assert [quick(*pair) for pair in words] == [slow(*pair) for pair in words]
