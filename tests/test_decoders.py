import io
import struct

import numpy as np
import pytest
from PIL import Image

from headrace import types
from headrace.errors import ArgumentError, DataError
from headrace.readers import nvimgcodec, pillow_decoder
from tests.support import (
    INTERPRETED,
    ROOT,
    as_bytes,
    assert_close,
    assert_like_dali,
    build,
    encode,
    picture,
    pillow,
    run,
    samples,
    shared,
)


def decode(files, device="cpu", **arguments):
    return run(lambda fn, _, x: fn.decoders.image(x, device=device, **arguments), as_bytes(files))


pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")


def assorted():
    pixels = picture(33, 47)
    palette = Image.fromarray(pixels).quantize(16)
    palette.save(indexed := io.BytesIO(), "PNG", transparency=bytes(range(16)))
    Image.fromarray(pixels).convert("CMYK").save(inks := io.BytesIO(), "JPEG")
    return [
        *(encode(pixels, subsampling=subsampling) for subsampling in range(3)),
        encode(pixels, progressive=True),
        encode(pixels, keep_rgb=True),
        encode(pixels[..., :1]),
        encode(picture(1, 1)),
        *(encode(pixels, orientation=orientation) for orientation in range(10)),
        *(encode(pixels, form, orientation=6) for form in ("PNG", "WEBP", "TIFF")),
        *(encode(pixels, form) for form in ("BMP", "PPM", "GIF", "JPEG2000")),
        encode(picture(20, 21, 4), "PNG"),
        inks.getvalue(),
        indexed.getvalue(),
    ]


def test_every_form_in_one_batch_equals_pillow(decoder_device, tolerance):
    files = assorted()
    assert_close(decode(files, decoder_device), [pillow(file) for file in files], tolerance)


def test_pillow_alone_gives_the_same(monkeypatch):
    files = assorted()
    wanted = decode(files), decode(files, output_type=types.GRAY)
    monkeypatch.setattr(nvimgcodec, "is_usable", lambda _: False)
    assert_close(decode(files), wanted[0])
    assert_close(decode(files, output_type=types.GRAY), wanted[1])


def test_common_jpegs_never_reach_pillow(decoder_device, jpegs, monkeypatch):
    pytest.importorskip("nvidia.nvimgcodec")
    monkeypatch.delattr(pillow_decoder, "decode_jpeg")
    for colour in (types.RGB, types.GRAY):
        graph = lambda fn, _, x, to=colour: fn.decoders.image_crop(
            x, crop=(9, 9), device=decoder_device, output_type=to
        )
        assert len(run(graph, as_bytes([*jpegs, encode(picture(9, 9, 1))]))) == 11


def test_orientation_can_be_left_alone():
    pixels = picture(12, 20)
    files = [encode(pixels, form, orientation=turn) for form in ("PNG", "TIFF") for turn in range(1, 9)]
    assert_close(decode(files, adjust_orientation=False), [pixels] * 16)
    assert_close(decode([encode(pixels, orientation=6)], adjust_orientation=False), [pillow(encode(pixels))])


def test_sixteen_bits_are_scaled():
    (got,) = decode([encode(np.uint16([[[0], [257 * 100], [65535]]]), "PNG")])
    assert got[0].tolist() == [[0] * 3, [100] * 3, [255] * 3]


@pytest.mark.parametrize("colour", ["BGR", "GRAY"])
def test_colour_spaces_match_dali(device, decoder_device, tolerance, jpegs, colour):
    def graph(fn, types, x):
        ours = fn.__name__.startswith("headrace")
        return fn.decoders.image(x, output_type=getattr(types, colour), device=decoder_device if ours else "cpu")

    assert_like_dali(graph, as_bytes(jpegs), tolerance=tolerance)
    assert_like_dali(graph, as_bytes([encode(picture(9, 9), "PNG")]), tolerance=1)


def test_any_window_equals_a_crop_of_the_whole(decoder_device, tolerance):
    random = np.random.default_rng(0)
    files = [
        encode(picture(*random.integers(1, 70, 2), seed=index), subsampling=index % 3, orientation=index % 9)
        for index in range(30 if INTERPRETED else 300)
    ]
    wholes = [pillow(file) for file in files]
    starts = [random.integers(0, whole.shape[:2]).astype(np.int32) for whole in wholes]
    sizes = [random.integers(1, whole.shape[:2] - start + 1).astype(np.int32) for whole, start in zip(wholes, starts)]

    def graph(fn, types, x, start, size):
        return fn.decoders.image_slice(x, start, size, axes=(0, 1), device=decoder_device)

    wanted = [whole[y : y + h, x : x + w] for whole, (y, x), (h, w) in zip(wholes, starts, sizes)]
    assert_close(run(graph, as_bytes(files), starts, sizes), wanted, tolerance)


@pytest.mark.parametrize(
    "arguments",
    [
        {"start": (3, 5), "shape": (20, 11)},
        {"rel_start": (0.25, 0.1), "rel_end": (0.75, 0.95)},
        {"start": (3, 5), "rel_shape": (0.33, 0.5), "axis_names": "HW"},
        {"rel_start": (0.11,), "shape": (17,), "axes": (0,)},
        {"end": (30, 40)},
    ],
    ids=str,
)
def test_named_slices_match_dali(jpegs, arguments):
    assert_like_dali(lambda fn, _, x: fn.decoders.image_slice(x, **arguments), as_bytes(jpegs))


def test_positional_slices_and_crops_match_dali(jpegs):
    def graph(fn, types, x, anchor, shape, pixels):
        return (
            fn.decoders.image_slice(x, anchor, shape),
            fn.decoders.image_slice(x, anchor, pixels, normalized_shape=False),
            fn.decoders.image_crop(x, crop=(31, 40), crop_pos_x=0.3),
        )

    anchors, shapes = np.random.default_rng(0).uniform(0.05, 0.5, (2, 10, 2)).astype(np.float32)
    assert_like_dali(graph, as_bytes(jpegs), anchors, shapes, shapes * 50)


@pytest.mark.parametrize("size", [(60, 80), (10, 300), (200, 20), (2, 3)])
def test_random_windows_are_distributed_as_in_dali(size):
    dali = pytest.importorskip("nvidia.dali")
    files = as_bytes([encode(np.zeros((*size, 1), np.uint8))]) * 1500
    graph = lambda fn, types, x: fn.decoders.image_random_crop(x, output_type=types.GRAY)
    ours, theirs = (np.array(build(graph, files, **how).run()[0].shape()) for how in ({}, {"library": dali}))
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(statistic(ours, axis=0), statistic(theirs, axis=0), rtol=0.07, atol=0.05)


def damaged():
    whole = encode(picture(64, 64))
    frame = whole.index(b"\xff\xc0") + 5
    return {
        "is empty": b"",
        "not an image": b"<html>404</html>",
        "JPEG's data ends early": whole[: len(whole) * 9 // 10],
        "data ends early": whole[:100],
        "ends early": encode(picture(64, 64), "PNG")[:5000],
        "declares 60000x60000": whole[:frame] + struct.pack(">HH", 60000, 60000) + whole[frame + 4 :],
        "header is damaged": whole[:frame] + bytes(4) + whole[frame + 4 :],
    }


@pytest.mark.parametrize("cause", damaged())
def test_a_bad_file_is_named_whatever_the_window_and_the_next_batch_is_whole(decoder_device, tmp_path, jpegs, cause):
    names = [tmp_path / f"{index}.jpg" for index in range(4)]
    for name, data in zip(names, [jpegs[0], damaged()[cause], *jpegs[1:3]]):
        name.write_bytes(data)

    def graph(fn, types):
        files, labels = fn.readers.file(files=names)
        return fn.decoders.image_crop(files, crop=(4, 4), crop_pos_y=0, device=decoder_device), labels

    pipe = build(graph, batch_size=2)
    with pytest.raises(DataError, match=f"{cause}.* in the file .*1.jpg\n.*test_decoders.py, line"):
        pipe.run()
    assert pipe.run()[1].as_array().tolist() == [[2], [3]]


def test_mutated_files_decode_or_raise(capfd):
    random, originals = np.random.default_rng(1), assorted()[:9]
    batches = []
    for index in range(400):
        data = np.frombuffer(originals[index % 9], np.uint8).copy()
        data[random.integers(0, min(len(data), 700), 3)] = random.integers(0, 256, 3)
        batches.append([data])
    pipe = build(lambda fn, _: fn.resize(fn.decoders.image(fn.external_source(batches)), size=4, antialias=False))
    outcomes = []
    for _ in batches:
        try:
            outcomes.append(pipe.run()[0].shape() == [(4, 4, 3)])
        except DataError:
            outcomes.append(None)
    assert set(outcomes) == {True, None}


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda fn, t, x: fn.decoders.image_crop(x, crop=(500, 5)), "out of the bounds"),
        (lambda fn, t, x: fn.decoders.image_slice(x, start=(9, 9), end=(3, 3)), "before its start"),
        (lambda fn, t, x: fn.decoders.image_slice(x, end=(9, 9), shape=(3, 3)), "cannot both"),
        (lambda fn, t, x: fn.decoders.image_random_crop(x, random_area=(1, 0.5)), "random_area"),
        (lambda fn, t, x: fn.decoders.image(x, use_fast_idct=True), "use_fast_idct=True is not supported"),
        (lambda fn, t, x: fn.decoders.image(x, dtype=t.BOOL), "BOOL is not supported"),
        (lambda fn, t, x: fn.decoders.image(x, decoder="triton"), "needs device='mixed'"),
        (lambda fn, t, x: fn.decoders.image(x, device="mixed", decoder="fast"), "'nvimgcodec', 'triton'"),
        (lambda fn, t, x: fn.decoders.image(x, device="gpu"), "'cpu', 'mixed'"),
        (lambda fn, t, x: fn.decoders.image(fn.cast(x, dtype=t.FLOAT)), "bytes of files"),
        (lambda fn, t, x: fn.resize(x, size=3), "is it still encoded"),
    ],
)
def test_wrong_arguments_are_named(jpegs, graph, message):
    with pytest.raises(ArgumentError, match=message):
        run(graph, as_bytes(jpegs))


def test_the_reference_corpus(decoder_device, tolerance):
    names = sorted(shared("data/images/good").iterdir())
    pipe = build(lambda fn, _: fn.decoders.image(fn.readers.file(files=names)[0], device=decoder_device), batch_size=58)
    for name, got in zip(names, samples(pipe.run()[0]), strict=True):
        wanted = pillow(name.read_bytes())
        if name.name == "png_gray16.png":
            wanted = np.repeat(np.asarray(Image.open(name))[..., None] >> 8, 3, axis=2).astype(np.uint8)
        assert_close([got], [wanted], tolerance + ("16.png" in name.name))


def test_libjpeg9_has_pixels_of_its_own():
    """The recorded ones are from `djpeg` 9e, for 4:4:4, 4:2:2, 4:2:0, 4:4:0, 4:1:1 and 4:1:0."""
    recorded = np.load(ROOT / "tests" / "fixtures" / "libjpeg9.npz")
    files, wanted = ([recorded[f"{kind}{index}"] for index in range(6)] for kind in ("file", "pixels"))
    graph = lambda fn, _, x: fn.decoders.image_slice(x, start=(3, 17), end=(36, 21), decoder="libjpeg9")
    assert_close(run(graph, files), [pixels[17:21, 3:36] for pixels in wanted])
    assert_close(run(lambda fn, _, x: fn.decoders.image(x, decoder="libjpeg9"), files), wanted)
