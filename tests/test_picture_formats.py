"""Channels, depths, limits and damage, in every format."""

import io
import itertools
import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

from headrace import types
from headrace.errors import DamageWarning, DataError, SampleError
from headrace.pipeline import pipeline
from headrace.pipeline.devices import InterpretedDevice
from headrace.readers import png_decoder
from headrace.readers.pictures import Pictures
from headrace.readers.pixel_limit import instead_of_pillows
from headrace.readers.samples import Samples
from tests.support import (
    INTERPRETED,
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
from tests.test_decoders import decode

ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
FORMS = [(0, 1), (0, 2), (0, 4), (3, 1), (3, 2), (3, 4), (3, 8), *((c, d) for c in (0, 2, 4, 6) for d in (8, 16))]


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(height, width, depth, colour, rows, interlaced=0, extra=b""):
    data, header = zlib.compress(rows), struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    parts = chunk(b"IDAT", data[:7]) + chunk(b"IDAT", b"") + chunk(b"IDAT", data[7:])
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + extra + parts + chunk(b"IEND", b"")


def random_png(random, colour, depth, interlaced):
    """Random bytes under random filters are a valid picture."""
    height, width = random.integers(1, 20, 2).tolist()
    rows, bits = b"", depth * [1, 0, 3, 1, 2, 0, 4][colour]
    for y, x, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if size := (len(range(x, width, across)) * bits + 7) // 8:
            rows += b"".join(bytes([random.integers(5)]) + random.bytes(size) for _ in range(y, height, down))
    return png(
        height, width, depth, colour, rows, interlaced, chunk(b"PLTE", random.bytes(3 << depth)) if colour == 3 else b""
    )


def deep_png(values):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return png(*values.shape[:2], 16, [0, 4, 2, 6][values.shape[2] - 1], rows)


def tiff(values, size=None, extra=()):
    height, width, bands = values.shape
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 2 if bands == 3 else 1, 273: 8, 277: bands}
    tags |= {278: height, 279: values.nbytes, 284: 1, 339: {"u": 1, "i": 2, "f": 3}[values.dtype.kind]}
    tags |= {256: size, 257: size} if size else {}
    tags = dict(sorted((tags | dict(extra)).items()))
    entries = b"".join(struct.pack("<HHII", tag, 4 if tag in (256, 257) else 3, 1, n) for tag, n in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + values.nbytes) + values.tobytes() + directory


def test_any_window_of_any_png_equals_pillows(decoder_device):
    random = np.random.default_rng(0)
    files = [random_png(random, *form, n % 2) for form in FORMS for n in range(1 if INTERPRETED else 12)]
    files = [file for file in files if file[24:26] != b"\x10\x00"]  # Pillow clips 16-bit grey.
    wholes = [pillow(file) for file in files]
    starts = [random.integers(whole.shape[:2]).astype(np.int32) for whole in wholes]
    ends = [random.integers(start + 1, np.add(x.shape[:2], 1)).astype(np.int32) for x, start in zip(wholes, starts)]
    graph = lambda fn, _, x, a, b: fn.decoders.image_slice(x, start=a, end=b, axes=(0, 1), device=decoder_device)
    for file, got, whole, start, end in zip(files, run(graph, as_bytes(files), starts, ends), wholes, starts, ends):
        assert_close([got], [whole[start[0] : end[0], start[1] : end[1]]], file[24] == 16)
    exact = [file for file in files if file[24] < 16]
    grey = [np.asarray(Image.fromarray(pillow(file)).convert("L"))[..., None] for file in exact]
    assert_close(decode(exact, decoder_device, output_type=types.GRAY), grey)


def indexed(form):
    (image := Image.fromarray(picture(5, 6)).quantize(9)).save(file := io.BytesIO(), form, optimize=False)
    return file.getvalue(), np.asarray(image)[..., None]


def test_any_data_keeps_alpha_and_indices_in_one_batch(decoder_device, tolerance):
    pairs = [(encode(pixels := picture(4, 7, count), "PNG"), pixels) for count in (1, 2, 3, 4)]
    pairs += [(encode(pixels, "TIFF"), pixels), (encode(pixels, "WEBP", lossless=True, exact=True), pixels)]
    pairs += [indexed(form) for form in ("PNG", "BMP", "GIF", "TIFF")]
    for count in (1, 3):
        file = encode(np.full((8, 8, count), 90, np.uint8))
        pairs.append((file, pillow(file)[..., :count]))
    files, wanted = zip(*pairs)
    assert_close(decode(files, decoder_device, output_type=types.ANY_DATA), wanted, tolerance)
    shapes = run(lambda fn, _, x: fn.peek_image_shape(x, image_type=types.ANY_DATA), as_bytes(files))
    assert [tuple(shape) for shape in shapes] == [pixels.shape for pixels in wanted]


def test_sixteen_bits_are_kept_beside_eight(decoder_device):
    random, (mask, indices) = np.random.default_rng(0), indexed("PNG")
    deep = [random.integers(0, 2**16, (3, 5, count), np.uint16) for count in (1, 2, 3, 4)]
    flat = encode(np.full((8, 8, 3), 90, np.uint8))
    pairs = [(deep_png(values), values) for values in deep]
    pairs += [(encode(deep[0], form), deep[0]) for form in ("TIFF", "PPM", "JPEG2000")]
    pairs += [(b"P6 5 3 65535\n" + deep[2].astype(">u2").tobytes(), deep[2]), (mask, indices.astype(np.uint16))]
    pairs += [(file, pillow(file).astype(np.uint16) * 257) for file in (flat, encode(picture(2, 3), "BMP"))]
    files, wanted = zip(*pairs)
    assert_close(decode(files, decoder_device, output_type=types.ANY_DATA, dtype=types.UINT16), wanted)
    assert_close(
        decode(files[:4], decoder_device, dtype=types.UINT16),
        [v[..., [0, 0, 0] if v.shape[2] < 3 else [0, 1, 2]] for v in deep],
    )
    assert_close(decode(files[2:3], decoder_device), [np.rint(deep[2] / 257).astype(np.uint8)])


def test_tiffs_of_many_bands_and_other_types():
    pytest.importorskip("tifffile")
    random = np.random.default_rng(0)
    bands = [random.integers(0, 2**16, (3, 5, count), np.uint16) for count in (3, 6)]
    assert_close(decode(map(tiff, bands), output_type=types.ANY_DATA, dtype=types.UINT16), bands)
    floats = [random.normal(size=(3, 5, count)).astype(np.float32) for count in (1, 3)]
    assert_close(decode(map(tiff, floats), output_type=types.ANY_DATA, dtype=types.FLOAT), floats)
    signed = random.integers(-(2**15), 2**15, (3, 5, 1), np.int16)
    assert_close(decode([tiff(signed)], output_type=types.GRAY, dtype=types.INT16), [signed])
    turned = tiff(clear := bands[1][..., :4], extra={262: 2, 274: 6, 338: 2})
    assert_close(decode([turned], output_type=types.ANY_DATA, dtype=types.UINT16), [np.rot90(clear, -1)])


def scientific(values, planar=False, **options):
    pytest.importorskip("imagecodecs")
    options = {"photometric": "minisblack", "rowsperstrip": 7} | options
    if values.shape[2] > 1:
        options["planarconfig"] = "separate" if planar else "contig"
    stored = (values.transpose(2, 0, 1) if planar else values).squeeze()
    pytest.importorskip("tifffile").imwrite(file := io.BytesIO(), stored, **options)
    return file.getvalue()


STORAGE = [
    {},
    {"planar": True, "compression": "lzw", "predictor": True},
    {"tile": (16, 16), "compression": "zlib", "predictor": True, "byteorder": ">"},
    {"tile": (16, 16), "planar": True, "compression": "zstd", "bigtiff": True},
]


@pytest.mark.parametrize(
    ("stored", "dtype", "white"),
    [
        ("uint8", "UINT8", 255),
        ("int8", "INT8", 127),
        ("uint16", "UINT16", 65535),
        ("int16", "INT16", 32767),
        *((stored, "INT32", 255) for stored in ("int32", "uint32")),
        *((stored, "FLOAT", 1) for stored in ("float16", "float32", "float64")),
    ],
)
def test_a_tiff_keeps_its_values_however_they_are_stored(stored, dtype, white):
    random, dtype, reach = np.random.default_rng(0), getattr(types, dtype), 2**24 if "int32" in stored else white
    arrays = [random.uniform(-reach * (stored[0] != "u"), reach, (20, 35, n)).astype(stored) for n in (1, 2, 3, 4, 13)]
    for options in STORAGE:
        files = [scientific(values, **options) for values in arrays]
        assert_close(decode(files, output_type=types.ANY_DATA, dtype=dtype), [x.astype(dtype.storage) for x in arrays])
    wanted = np.rint(arrays[-1][..., :3].astype(float) * 255 / white).clip(0, 255).astype(np.uint8)
    assert_close(decode(files[-1:]), [wanted], 1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_rarer_scientific_pictures(caplog):
    values = np.random.default_rng(0).integers(0, 2**12, (20, 35, 3), np.uint16)
    negative = scientific(values[..., :1], photometric="miniswhite")
    assert_close(decode([negative], output_type=types.GRAY, dtype=types.UINT16), [65535 - values[..., :1]])
    gaps = scientific(
        np.array([[[np.nan], [1.0]], [[np.finfo(float).min], [0.2]]]), extratags=[(42113, "s", 0, "none")]
    )
    assert decode([gaps], output_type=types.GRAY)[0].ravel().tolist() == [0, 255, 0, 51] and not caplog.records
    codecs = pytest.importorskip("imagecodecs")
    scan = codecs.jpeg8_encode(grey := values[..., :1] * 16, lossless=True, bitspersample=16)
    assert_close(decode([scan], output_type=types.GRAY, dtype=types.UINT16), [grey])
    lossy = codecs.jpeg8_encode(picture(20, 35).astype(np.uint16) * 16, 100, bitspersample=12, subsampling="444")
    assert_close(decode([plain := encode(picture(5, 6)), lossy]), [pillow(plain), picture(20, 35)], 2)
    deep = codecs.jpeg2k_encode(values, level=0, bitspersample=12)
    assert_close(decode([deep], dtype=types.FLOAT), [np.float32(values / 4095)], 1e-6)
    for file in (deep, scan, *(scientific(values, **options) for options in STORAGE)):
        with pytest.raises(DataError, match="cut short"):
            decode([file[: len(file) * 9 // 10]], dtype=types.FLOAT)
    with pytest.raises(DataError, match="not integers or real numbers"):
        decode([scientific(values.astype(np.complex64))])


@pytest.mark.parametrize(("dtype", "tolerance"), [("UINT8", 1), ("UINT16", 1), ("INT16", 1), ("FLOAT", 1e-6)])
def test_types_and_ycbcr_match_dali(jpegs, dtype, tolerance):
    def graph(fn, types, x):
        return [fn.decoders.image(x, dtype=getattr(types, dtype), output_type=to) for to in (types.RGB, types.YCbCr)]

    deep = deep_png(np.random.default_rng(0).integers(0, 2**16, (3, 5, 3)))
    assert_like_dali(graph, as_bytes([*jpegs[:2], deep]), tolerance=tolerance)


def test_ycbcr_is_the_same_on_both_devices(decoder_device):
    files = [encode(picture(3, 4), "PNG")]
    assert_close(decode(files, decoder_device, output_type=types.YCbCr), decode(files, output_type=types.YCbCr), 1)


@pytest.mark.skipif(INTERPRETED, reason="Triton cannot compile and interpret in one process")
def test_ycbcr_compiles_without_spills(monkeypatch):
    from headrace.kernels import offline

    monkeypatch.setattr(pipeline, "choose_device", lambda *_: InterpretedDevice())
    graph = lambda fn, _, x: fn.decoders.image(x, device="mixed", output_type=types.YCbCr, dtype=types.UINT16)
    with offline.compiling_for(90) as kernels:
        build(graph, as_bytes([deep_png(np.zeros((2, 2, 3)))])).run()
    assert {(usage.spills, usage.stack) for usage in map(offline.usage, kernels)} == {(0, 0)}


def test_peeking_matches_dali(jpegs):
    def graph(fn, types, x):
        others = (
            {"adjust_orientation": False},
            {"dtype": types.INT32},
            {"image_type": types.GRAY},
            {"dtype": types.FLOAT},
        )
        return [fn.peek_image_shape(x, **arguments) for arguments in ({}, *others)]

    files = [encode(picture(5, 9), form) for form in ("PNG", "BMP", "TIFF", "WEBP", "PPM", "JPEG2000")]
    assert_like_dali(graph, as_bytes([jpegs[0], encode(picture(5, 9), orientation=6), *files]))


def test_a_pngs_orientation_may_be_in_its_xmp():
    note = chunk(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="6"/>')
    file = png(1, 2, 8, 0, b"\0\1\2", extra=note)
    assert_close(decode([file]), [pillow(file)])
    assert decode([file])[0].shape == (2, 1, 3)


def bombs():
    """Each declares 20000 x 20000 pixels, or for WebP 16384 x 16385, and holds a few."""
    size, small = 20000, picture(8, 8)

    def patched(form, at, code, *values, **options):
        struct.pack_into(code, data := bytearray(encode(small, form, **options)), at, *values)
        return bytes(data)

    return {
        "JPEG": patched("JPEG", encode(small).index(b"\xff\xc0") + 5, ">HH", size, size),
        "PNG": png(size, size, 8, 2, b""),
        "BMP": patched("BMP", 18, "<II", size, size),
        "GIF": patched("GIF", 6, "<HH", size, size),
        "GIF frame": patched("GIF", encode(small, "GIF").index(b",\0\0\0\0\x08") + 5, "<HH", size, size),
        "TIFF": tiff(small, size),
        "PPM": b"P6 20000 20000 255\n" + bytes(99),
        "JPEG2000": patched("JPEG2000", 8, ">II", size, size, no_jp2=True),
        "WEBP": patched("WEBP", 24, "6s", b"\xff\x3f\0\0\x40\0", orientation=1),
    }


def test_a_picture_past_the_limit_is_refused_from_its_header():
    for form, file in bombs().items():
        with pytest.raises(
            SampleError, match="damaged|limit" if form == "WEBP" else "20000x20000 pixels, over the limit"
        ):
            Pictures(Samples.packed(as_bytes([file])[0], np.array([[len(file)]])), 3, True)
    assert run(lambda fn, _, x: fn.peek_image_shape(x), as_bytes([bombs()["PNG"]]))[0].tolist() == [20000, 20000, 3]


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("limit", [10, 60])  # Pillow refuses 81 pixels, or warns.
def test_pillows_own_limit_holds_only_for_its_other_users(monkeypatch, limit):
    pixels = picture(9, 9)
    files = [encode(pixels, keep_rgb=True), encode(pixels, "GIF", disposal=2)]
    files += [encode(pixels, form) for form in ("PNG", "BMP", "PPM", "WEBP", "JPEG2000")]
    files.append(files[1][:6] + struct.pack("<HH", 2, 2) + files[1][10:])  # The frame overhangs the canvas.
    for mode, compression in itertools.product(("RGB", "RGBA", "1", "CMYK", "P"), ("raw", "tiff_lzw")):
        Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), "TIFF", compression=compression)
        files.append(file.getvalue())
    wanted = [pillow(file) for file in files]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert_close(decode(files), wanted)
    assert limit == Image.MAX_IMAGE_PIXELS
    with instead_of_pillows(), ThreadPoolExecutor(1) as other:
        refusal = other.submit(Image.open, io.BytesIO(files[0])).exception()
    assert isinstance(refusal, Image.DecompressionBombError | Image.DecompressionBombWarning)


def test_a_200_megapixel_png_decodes_and_its_memory_goes_back():
    small = as_bytes([encode(picture(9, 9), "PNG")])
    batches = [small, as_bytes([png(12500, 16000, 1, 0, (b"\0" + b"\xff" * 2000) * 12500)]), *[small] * 5]
    pipe = build(lambda fn, _: fn.decoders.image(fn.external_source(batches), output_type=types.GRAY))
    pipe.run()
    (huge,) = pipe.run()
    assert (huge.shape(), huge.at(0)[-1, -1]) == ([(12500, 16000, 1)], 255)
    del huge
    for _ in range(5):
        pipe.run()
    assert pipe.stats().memory["host buffers"] < 2**24


def test_damage_is_named_in_every_format():
    files = {form: encode(picture(40, 40), form) for form in ("PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000")}
    whole = files["PNG"]
    cases = [(file[: len(file) * 6 // 10], "cut short") for file in files.values()]
    cases += [(whole[:99] + b"\0" + whole[100:], "PNG is damaged"), (whole[:19] + b"\1" + whole[20:], "PNG is damaged")]
    cases += [(png(2, 1, 8, 0, b"\0\0\5\0"), "PNG is damaged"), (png(2, 1, 8, 0, b"\0\0"), "PNG is damaged")]
    cases += [(whole[:20], "ends early"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")]
    for file, cause in cases:
        with pytest.raises(DataError, match=f"{cause}.*, in sample 1"):
            run(lambda fn, _, x: fn.decoders.image_crop(x, crop=(1, 1), crop_pos_y=0), as_bytes([whole, file]))
    assert_close(decode([whole[:-12]]), [pillow(whole)])


def test_a_mutated_png_writes_only_its_own_pixels():
    random, outcomes = np.random.default_rng(1), set()
    for index in range(1500):
        file = bytearray(random_png(random, *FORMS[index % len(FORMS)], index % 2))
        file[random.choice([19, 23, 24, 25, 28, 36, random.integers(8, len(file))])] = random.integers(20)
        file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
        files = Samples.packed(np.frombuffer(bytes(file), np.uint8), np.array([[len(file)]]))
        try:
            pictures = Pictures(files, index % 2 * 3, True)
        except SampleError:
            continue
        out = np.full(pictures.shapes.prod() + 128, 0xA5, np.uint8)
        job = np.array([[0, len(file), 0, 0, *pictures.stored[0], out.ctypes.data + 64, pictures.channels[0]]])
        outcomes.add(png_decoder.decode(files.data, job, pictures.pngs, out.dtype, pictures.as_stored))
        assert (out[:64] == 0xA5).all() and (out[-64:] == 0xA5).all()
    assert outcomes == {0, 1}


def test_the_good_files_keep_their_channels():
    names = sorted(shared("data/images/good").iterdir())
    for name, got in zip(names, decode((name.read_bytes() for name in names), output_type=types.ANY_DATA), strict=True):
        image = ImageOps.exif_transpose(Image.open(name))
        wanted = np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "CMYK" else image))
        assert_close([got], [(wanted >> 8 * (wanted.itemsize - 1)).astype(np.uint8)], "16.png" in name.name)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("empty.jpg", "is empty"),
        ("html_error_page.jpg", "not an image"),
        ("jpeg_cut_in_header.jpg", "ends early"),
        ("jpeg_cut_at_60.jpg", "ends early"),
        ("png_cut_short.png", "ends early"),
        ("jpeg_declares_60000.jpg", "60000x60000"),
        ("jpeg_flipped_bytes.jpg", "damaged"),
    ],
)
def test_the_damaged_files_are_named_on_first_sight(decoder_device, name, cause):
    files = [shared("data/images/damaged") / one for one in ("jpeg_no_eoi.jpg", name)]
    graph = lambda fn, _: fn.decoders.image_crop(fn.readers.file(files=files)[0], crop=(8, 8), device=decoder_device)
    pipe = build(graph, batch_size=1)
    assert_close(samples(pipe.run()[0]), [pillow(files[0].read_bytes() + b"\xff\xd9")[56:64, 83:91]], 4)
    with (
        warnings.catch_warnings(action="error", category=DamageWarning),
        pytest.raises((DataError, DamageWarning), match=f"{cause}.*{name}"),
    ):
        pipe.run()
