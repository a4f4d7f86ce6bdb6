"""The Triton JPEG decoder. The interpreter takes milliseconds for each symbol, so there pictures are small."""

import itertools

import numpy as np
import pytest
import torch

from headrace import jpeg_layout, types
from headrace.errors import DataError, SampleError
from headrace.jpeg_layout import SOUND, SURPLUS, UNUSUAL
from headrace.kernels import gpu, huffman
from headrace.pipeline import devices, gpu_decoding
from headrace.readers import jpeg_header, jpeg_index, jpeg_scans, nvimgcodec, pillow_decoder, seeking
from headrace.readers.jpeg_lanes import Scans
from headrace.readers.pictures import Pictures
from headrace.readers.samples import Samples
from tests.fuzz_jpeg import mutated
from tests.jpeg_forms import random_jpeg, with_factors
from tests.support import INTERPRETED, as_bytes, assert_close, build, encode, picture, pillow, run, shared

pytestmark = pytest.mark.gpu
TRITON = {"device": "mixed", "decoder": "triton"}
LARGEST = 30 if INTERPRETED else 600


def decode(files, **arguments):
    return run(lambda fn, _, x: fn.decoders.image(x, **TRITON, **arguments), as_bytes(files))


def samples_of(files):
    return Samples.packed(np.concatenate(as_bytes(files)), np.array([[len(file)] for file in files]))


def store_indexes(files):
    files = samples_of(files)
    seeker, everything = seeking.Seeker(files, Pictures(files, 3, True).headers), np.ones(len(files.shapes), bool)
    seeker.index(np.flatnonzero(everything), everything, everything)
    seeker.save()


def check_windows(random, files):
    wholes = [pillow(file) for file in files]
    starts = [random.integers(whole.shape[:2]).astype(np.int32) * (random.integers(4) > 0) for whole in wholes]
    ends = [random.integers(start + 1, np.add(x.shape[:2], 1)).astype(np.int32) for x, start in zip(wholes, starts)]
    ends = [end if start.any() else np.int32(whole.shape[:2]) for whole, start, end in zip(wholes, starts, ends)]
    graph = lambda fn, _, x, start, end: fn.decoders.image_slice(x, start=start, end=end, axes=(0, 1), **TRITON)
    wanted = [whole[top:bottom, left:right] for whole, (top, left), (bottom, right) in zip(wholes, starts, ends)]
    assert_close(run(graph, as_bytes(files), starts, ends), wanted)


@pytest.fixture
def staged(monkeypatch):
    """The `Scans` of each batch."""
    found, write = [], Scans.write
    monkeypatch.setattr(Scans, "write", lambda scans, *given: (found.append(scans), write(scans, *given)))
    return found


@pytest.fixture
def no_library(monkeypatch):
    monkeypatch.delattr(nvimgcodec, "decode")
    monkeypatch.delattr(pillow_decoder, "decode_jpeg")


@pytest.fixture
def dense_indexes(monkeypatch):
    """Small files get an index too, with a point every 40 bytes or so."""
    monkeypatch.setattr(jpeg_index, "MIN_LENGTH", 1)
    monkeypatch.setattr(jpeg_index, "_PERCENT", 20)


def flat(size, **options):
    """White, around a small patch."""
    pixels = np.full((size, size, 3), 255, np.uint8)
    pixels[size // 2 :][:9, 20:29] = picture(9, 9)
    return encode(pixels, **options)


@pytest.mark.parametrize("indexed", [False, True])
def test_any_window_of_any_form_equals_pillows(no_library, dense_indexes, staged, indexed):
    random = np.random.default_rng(indexed)
    files = [random_jpeg(random, LARGEST) for _ in range(120)]
    files += [encode(picture(height, width), subsampling=2) for height in (1, 2, 17) for width in range(1, 7)]
    for factors in (
        [(3, 1), (1, 1), (1, 1)],
        [(1, 3), (1, 1), (1, 3)],
        [(1, 1), (2, 2), (2, 1)],
        [(4, 2), (1, 1), (1, 1)],
    ):
        files += [with_factors(factors, 30, 29, seed) for seed in range(2)]
    files += [with_factors([(4, 1), (2, 1), (1, 1)], 9, 33, 0), with_factors([(2, 2), (1, 2), (2, 1)], 17, 4, 0)]
    if indexed:
        store_indexes(files)
    check_windows(random, files)
    guessed = np.mean(staged[0].pictures[:, jpeg_layout.GUESSED_LANES] > 0)
    assert guessed == 0 if indexed else guessed > 0.8


def test_grey_equals_the_cpus(no_library, monkeypatch):
    pixels = picture(9, 12) // 4
    files = [encode(pixels), encode(pixels[..., :1]), encode(pixels, keep_rgb=True)]
    files.append(with_factors([(1, 1), (2, 2), (1, 1)], 9, 9, 0))
    got = decode(files, output_type=types.GRAY)
    monkeypatch.undo()
    assert_close(got, run(lambda fn, _, x: fn.decoders.image(x, output_type=types.GRAY), as_bytes(files)))


def test_other_forms_share_the_batch_and_all_feed_the_fused_kernel(monkeypatch):
    pixels = picture(14, 15) // 4
    files = [encode(pixels, "PNG"), encode(pixels, orientation=6), encode(pixels, "BMP"), encode(pixels, subsampling=0)]
    launches, start = [], gpu.start
    monkeypatch.setattr(
        gpu, "start", lambda kernel, *given: (launches.append(kernel.fn.__name__), start(kernel, *given))
    )

    def graph(fn, _, x, **how):
        return fn.crop_mirror_normalize(fn.resize(fn.decoders.image(x, **how), size=9), crop=(5, 6), mirror=1)

    assert_close(run(lambda *given: graph(*given, **TRITON), as_bytes(files)), run(graph, as_bytes(files)), 1)
    assert launches == ["search", "search", "finish", "decode", "inverse_dct", "colour", "fused"]
    assert_close(decode(files[:1]), [pixels])


@pytest.mark.parametrize("searches", [True, False])
def test_seek_points_are_found_across_groups_and_in_the_serial_pass_alone(monkeypatch, searches):
    monkeypatch.setattr(gpu_decoding, "LANES", 16)
    monkeypatch.setattr(gpu_decoding, "LANE_BYTES", 8)
    start = gpu.start
    monkeypatch.setattr(gpu, "start", lambda *given: (searches or given[0] is not huffman.search) and start(*given))
    file = encode(picture(24, 48), quality=20, subsampling=0, restart_marker_blocks=9)
    assert 17 * 8 < len(file) - file.index(b"\xff\xda") < 3 * 16 * 8
    assert_close(decode([file]), [pillow(file)])


def test_flat_areas_decode(monkeypatch):
    monkeypatch.setattr(gpu_decoding, "LANE_BYTES", 32)
    files = [flat(3 * LARGEST, subsampling=form, optimize=best) for form in range(3) for best in (False, True)]
    assert_close(decode(files), [pillow(file) for file in files])


def test_with_an_index_only_the_windows_bytes_are_uploaded(monkeypatch, staged):
    monkeypatch.setattr(gpu, "start", lambda *_: None)
    files = [encode(picture(800, 800), quality=90)]
    for _ in range(2):
        run(lambda fn, _, x: fn.decoders.image_crop(x, crop=(200, 200), **TRITON), as_bytes(files))
        store_indexes(files)
    whole, window = (len(scans.sections(np.empty(scans.nbytes)).data) / len(files[0]) for scans in staged)
    assert (whole > 1, window < 0.15) == (True, True)


def test_a_file_is_indexed_when_seen_again(monkeypatch, staged):
    monkeypatch.setattr(gpu, "start", lambda *_: None)
    for _ in range(3):
        run(lambda fn, _, x: fn.decoders.image_crop(x, crop=(9, 9), **TRITON), as_bytes([encode(picture(200, 200))]))
    assert [scans.pictures[0, jpeg_layout.GUESSED_LANES] > 0 for scans in staged] == [True, False, False]


def damaged():
    file = encode(picture(16, 16) // 8, restart_marker_blocks=1, subsampling=0)
    return {
        "ends early": file[:-6] + file[-2:],
        "invalid Huffman code": file[:-9] + b"\xff\x00" * 8 + file[-2:],
        "restart marker": file.replace(b"\xff\xd1", b"\xff\xd3"),
        "Huffman table is missing or invalid": file.replace(b"\x00\x00\x01\x05\x01", b"\x00\x03\x01\x02\x01"),
    }


@pytest.mark.parametrize("cause", damaged())
def test_damage_is_named_whatever_the_window_and_the_next_batch_is_whole(tmp_path, cause):
    good, names = encode(picture(8, 8, 1) // 16), [tmp_path / f"{index}.jpg" for index in range(4)]
    for name, data in zip(names, [good, damaged()[cause], good, good]):
        name.write_bytes(data)
    graph = lambda fn, _: fn.decoders.image_crop(fn.readers.file(files=names)[0], crop=(8, 8), crop_pos_y=0, **TRITON)
    pipe = build(graph, batch_size=2, prefetch_queue_depth=1)
    with pytest.raises(DataError, match=f"{cause}.* in the file .*1.jpg\n.*test_triton_decoder.py, line"):
        pipe.run()
    assert_close(pipe.run()[0].as_cpu().as_array(), [pillow(good)] * 2)


@pytest.fixture
def guard_zones(monkeypatch):
    """Surrounds each device buffer with a pattern. In the interpreter, every load must also lie within a buffer."""
    zone, buffers = 2**16, []
    kind = devices.ImmediateStream if INTERPRETED else devices.CudaStream
    empty = kind.empty

    def guarded(stream, size):
        buffers.append(whole := empty(stream, size + 2 * zone))
        stream.run(lambda: whole.fill_(0xA5))
        return whole[zone:-zone]

    monkeypatch.setattr(kind, "empty", guarded)
    if INTERPRETED:
        from triton.runtime.interpreter import interpreter_builder

        def checked(pointers, mask, *rest, load=interpreter_builder.create_masked_load):
            at = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
            assert np.any([(at - np.uint64(b.data_ptr() + zone)) < len(b) - 2 * zone for b in buffers], axis=0).all()
            return load(pointers, mask, *rest)

        monkeypatch.setattr(interpreter_builder, "create_masked_load", checked)
    yield
    assert buffers
    assert all((torch.cat([whole[:zone], whole[-zone:]]) == 0xA5).all() for whole in buffers)


def reaches_the_decoder(data):
    try:
        pictures = Pictures(samples_of([data]), 3, True)
    except SampleError:
        return False
    return pictures.headers[0, jpeg_header.SEEKABLE] and pictures.shapes.max() < 2 * LARGEST


@pytest.mark.filterwarnings("ignore::headrace.errors.DamageWarning")
@pytest.mark.parametrize("forged", [False, True])
def test_mutated_files_touch_nothing_else_and_are_judged_as_on_the_host(
    guard_zones, dense_indexes, monkeypatch, forged
):
    random = np.random.default_rng(2)
    originals = [random_jpeg(random, LARGEST // 2) for _ in range(40)]
    mutants = [mutated(random, file).tobytes() for file in originals * 8]
    mutants = [data for data in mutants if data not in originals and reaches_the_decoder(data)]
    files = [file for pair in zip(mutants, itertools.cycle(originals)) for file in pair]
    entries = jpeg_index.Entries(samples_of(files), Pictures(samples_of(files), 3, True).headers)
    jpeg_scans.build(entries, everything := np.arange(len(files)))

    def forge(seeker, *_):
        jpeg_scans.build(seeker.entries, everything)
        for entry in map(seeker.entries.__getitem__, everything[::2]):
            entry[jpeg_index.VERDICT] = SOUND
            entry[jpeg_index.HEAD :] ^= 1 << random.integers(64, size=len(entry) - jpeg_index.HEAD)

    verdicts = []
    monkeypatch.setattr(gpu_decoding.GpuDecoding, "check", lambda decoding: verdicts.extend(decoding.verdicts()))
    if forged:
        monkeypatch.setattr(seeking.CropSeeker, "prepare_lanes", forge)
    assert_close(decode(files)[1::2], [pillow(file) for file in files[1::2]])
    verdicts, expected = np.array(verdicts), entries.verdicts(everything)
    assert (verdicts[1::2] == SOUND).all()
    assert len(set(verdicts)) >= 4
    if not forged:
        known = expected != UNUSUAL
        np.testing.assert_array_equal(verdicts[known] != SOUND, expected[known] > SURPLUS)


@pytest.mark.parametrize(("folder", "covered"), [("images/good", 32), ("photos", 125)])
def test_the_reference_files(staged, folder, covered):
    if INTERPRETED and folder == "photos":
        pytest.skip("the interpreter would take many minutes")
    files = [path.read_bytes() for path in sorted(shared(f"data/{folder}").iterdir()) if "16.png" not in path.name]
    got = decode(files)
    assert len(staged[0].samples) == covered
    assert_close([got[sample] for sample in staged[0].samples], [pillow(files[sample]) for sample in staged[0].samples])
