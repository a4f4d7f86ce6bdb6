import os
import re
import shutil
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pytest

from headrace.errors import ArgumentError, DamageWarning, DataError
from headrace.jpeg_layout import SOUND
from headrace.plugin.pytorch import DALIGenericIterator
from headrace.readers import index_cache, jpeg_index, jpeg_scans, seeking
from headrace.readers.caffe import write_encoded
from tests.jpeg_forms import random_jpeg, segments
from tests.support import ROOT, as_bytes, assert_close, build, encode, picture, pillow, python, samples, shared


@pytest.fixture
def sought(monkeypatch):
    """For each file that the CPU's decoder was given, whether it had an index by the end."""
    outcomes, decode = [], jpeg_scans.decode

    def counted(entries, samples, *arguments):
        verdicts = decode(entries, samples, *arguments)
        outcomes.extend([True] * np.count_nonzero(entries.verdicts(samples) == SOUND))
        return verdicts

    monkeypatch.setattr(jpeg_scans, "decode", counted)
    return outcomes


def forbid_indexing(monkeypatch):
    decode = jpeg_scans.decode

    def checked(entries, samples, boxes, windows, channels, builds, *how):
        assert not builds[samples].any()
        return decode(entries, samples, boxes, windows, channels, builds, *how)

    monkeypatch.setattr(jpeg_scans, "decode", checked)


@pytest.fixture
def always_index(monkeypatch):
    monkeypatch.setattr(jpeg_index, "MIN_LENGTH", 1)
    monkeypatch.setattr(seeking, "pays", lambda lengths, *_: lengths > 0)


@pytest.fixture(scope="module")
def photos():
    return [encode(picture(200, 260, seed=seed), quality=90, subsampling=seed % 3) for seed in range(6)]


def forget():
    """As a new process would start."""
    index_cache._open.cache_clear()


def stored():
    return index_cache.current().usage()[0]


def crop_once(files, **arguments):
    arguments = {"start": (120, 100), "shape": (40, 50)} | arguments
    return samples(build(lambda fn, _, x: fn.decoders.image_slice(x, **arguments), as_bytes(files)).run()[0])


def check(files, times=1):
    for _ in range(times):
        assert_close(crop_once(files), [pillow(file)[100:150, 120:160] for file in files])


def check_random_windows(random, files):
    wholes = [pillow(file) for file in files]
    crop_once(files, start=(0, 0), shape=(1, 1))
    for _ in range(4):
        starts = [random.integers(whole.shape[:2]).astype(np.int32) for whole in wholes]
        ends = [random.integers(start + 1, np.add(x.shape[:2], 1)).astype(np.int32) for x, start in zip(wholes, starts)]
        graph = lambda fn, _, x, start, end: fn.decoders.image_slice(x, start=start, end=end, axes=(0, 1))
        wanted = [whole[top:bottom, left:right] for whole, (top, left), (bottom, right) in zip(wholes, starts, ends)]
        assert_close(samples(build(graph, as_bytes(files), starts, ends).run()[0]), wanted)


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_a_window_equals_a_crop_of_pillows_picture(always_index, sought, monkeypatch, seed, indexed):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(int(indexed)))
    random = np.random.default_rng(seed)
    check_random_windows(random, [random_jpeg(random) for _ in range(150)])
    assert len(sought) == 4 * 150 * indexed


@pytest.mark.parametrize(("folder", "seekable"), [("images/good", 32), ("photos", 125)])
def test_the_reference_files(always_index, sought, folder, seekable):
    files = [path.read_bytes() for path in sorted(shared(f"data/{folder}").iterdir()) if "16.png" not in path.name]
    check_random_windows(np.random.default_rng(0), files)
    assert len(sought) == 4 * seekable


def test_gray_is_the_same_with_an_index(photos, sought):
    first, _, third = (crop_once(photos, output_type=2) for _ in range(3))
    assert_close(third, first)
    assert len(sought) == 12


def test_an_index_of_version_1_is_still_used(cache_folder, sought, monkeypatch):
    shutil.copytree(ROOT / "tests" / "fixtures" / "jpeg-index-1", cache_folder / "jpeg-index-1")
    forbid_indexing(monkeypatch)
    check([(ROOT / "tests" / "fixtures" / "indexed.jpg").read_bytes()])
    assert len(sought) == 1


def epochs(tmp_path, photos, count, graph):
    write_encoded(tmp_path, [("", file, 0) for file in photos])
    pipe = build(lambda fn, _: graph(fn, fn.readers.caffe(path=tmp_path, name="Reader")[0]))
    loader = DALIGenericIterator(pipe, ["data"], reader_name="Reader")
    return [[step[0]["data"].numpy() for step in loader] for _ in range(count)]


def test_one_pass_and_whole_pictures_leave_no_trace(tmp_path_factory, photos, cache_folder):
    epochs(tmp_path_factory.mktemp("once"), photos, 1, lambda fn, x: fn.decoders.image_crop(x, crop=(50, 50)))
    epochs(tmp_path_factory.mktemp("whole"), photos, 3, lambda fn, x: fn.resize(fn.decoders.image(x), size=20))
    assert not list(cache_folder.iterdir())


def test_the_second_epoch_indexes_and_the_next_run_starts_with_it(tmp_path, photos, sought, monkeypatch):
    def graph(fn, x):
        return fn.crop(fn.resize(fn.decoders.image(x), resize_shorter=150), crop=(40, 40))

    first, second, third = epochs(tmp_path, photos, 3, graph)
    assert_close(second + third, first + first)
    entries, size = index_cache.current().usage()
    assert entries == 6 and size <= 0.03 * sum(map(len, photos))
    forget()
    forbid_indexing(monkeypatch)
    sought.clear()
    check(photos)  # through another kind of source
    assert sought[-6:] == [True] * 6


def test_rewritten_data_is_indexed_again(photos, sought):
    pixels = picture(200, 260)
    original = bytearray(encode(pixels, quality=90, restart_marker_rows=1))
    # Two restart intervals change places: the length, the header and both ends stay as they were.
    first, second, third = (original.index(bytes([0xFF, 0xD0 + number])) for number in (4, 5, 6))
    swapped = original[second + 2 : third] + original[second : second + 2] + original[first + 2 : second]
    rewritten = bytes(original[: first + 2] + swapped + original[third:])
    check([bytes(original)], 2)
    check([rewritten], 2)
    assert (stored(), sought) == (2, [True] * 3)


@pytest.mark.parametrize("running", [False, True], ids=["between runs", "while mapped"])
@pytest.mark.parametrize("suffix", [".keys", ".entries"])
@pytest.mark.parametrize("harm", ["empty", "torn", "flipped", "noise", "removed", "folder"])
def test_a_damaged_cache_changes_nothing_and_mends(photos, cache_folder, sought, monkeypatch, harm, suffix, running):
    check(photos, 3)
    (path,) = cache_folder.glob(f"*/*{suffix}")
    data = np.fromfile(path, np.uint8)
    if harm in ("removed", "folder"):
        path.unlink()
        if harm == "folder":
            path.mkdir()
    else:
        noise = np.random.default_rng(0).integers(0, 256, len(data), np.uint8)
        flipped = data ^ (np.arange(len(data)) % 29 == 0)
        {"empty": data[:0], "torn": data[: len(data) // 2 + 3], "flipped": flipped, "noise": noise}[harm].tofile(path)
    if not running:
        forget()
    check(photos, 3)
    forget()
    check(photos, 2)
    forget()
    forbid_indexing(monkeypatch)
    sought.clear()
    check(photos)
    assert sought == [True] * 6


def test_another_format_version_is_left_alone(photos, cache_folder):
    (foreign := cache_folder / "jpeg-index-999").mkdir()
    (foreign / "0.keys").write_bytes(b"x" * 64)
    check(photos, 3)
    assert (stored(), (foreign / "0.keys").read_bytes()) == (6, b"x" * 64)


@pytest.mark.parametrize("trouble", ["unwritable", "full", "off"])
def test_a_cache_that_cannot_be_written_does_not_stop_the_job(photos, cache_folder, monkeypatch, trouble):
    if trouble == "unwritable":
        (cache_folder / "file").touch()
        monkeypatch.setenv("HEADRACE_CACHE", str(cache_folder / "file" / "below"))
    elif trouble == "full":
        append = index_cache._append_aligned
        monkeypatch.setattr(index_cache, "_append_aligned", lambda path, *rest: append(type(path)("/dev/full"), *rest))
    else:
        monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "0")
    check(photos, 3)
    assert (stored(), index_cache.current().accepts) == (0, False)


def test_the_limit_holds_and_only_idle_segments_make_room(photos, cache_folder, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(2600 / 2**30))
    for file in photos:
        check([file], 2)
    held, size = index_cache.current().usage()
    assert 0 < held < 6 and size <= 2600
    before = set(cache_folder.glob("*/*.keys"))
    for path in cache_folder.glob("*/*"):
        os.utime(path, (0, time.time() - 2 * index_cache.IDLE))
    forget()
    check(photos[-1:], 2)
    assert set(cache_folder.glob("*/*.keys")) - before and index_cache.current().usage()[1] <= 2600
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "lots")
    with pytest.raises(ArgumentError, match="HEADRACE_CACHE_LIMIT='lots'"):
        check(photos)


def test_the_default_folder_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("HEADRACE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert index_cache.current().root == tmp_path / "headrace"


def test_concurrent_writers_lose_and_repeat_nothing(cache_folder):
    def write(numbers):
        cache = index_cache.IndexCache(cache_folder, 2**20)  # Its own locks and maps, as in another process.
        for key in numbers.reshape(-1, 1):
            cache.add(key, [np.repeat(key, 200)], np.zeros(1, bool), np.full((1, 4), -1), patience=60)

    writers = [threading.Thread(target=write, args=[np.random.default_rng(k).permutation(120)]) for k in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, writers))
    found = index_cache.current().find(np.arange(120))
    maps = {segment.file.number: segment.mapped for segment in found.segments}
    assert len(maps) > 1 and stored() == 120
    assert [set(maps[file][at : at + 1600].view(np.int64)) for file, *_, at in found.sources] == [
        {k} for k in range(120)
    ]


def damaged(kind):
    file = encode(picture(200, 260), quality=90, restart_marker_rows=kind == "restart marker is missing")
    middle = len(file) - len(segments(file)[1]) // 8
    return {
        "ends early": file[:middle].rstrip(b"\xff") + b"\xff\xd9",
        "invalid Huffman code": file[:middle].rstrip(b"\xff") + b"\xff\0" * 8 + file[middle:],
        "restart marker is missing": file.replace(b"\xff\xd6", b"\xff\xd2"),
        "left over": file[:-2] + b"surplus\xff\xd9",
    }[kind]


@pytest.mark.parametrize("kind", ["ends early", "invalid Huffman code", "restart marker is missing"])
def test_damage_is_an_error_from_first_sight(photos, decoder_device, kind):
    files = [photos[0], damaged(kind)]
    for _ in range(2):
        with pytest.raises(DataError, match=f"{kind}.*, in sample 1"):
            crop_once(files)
    forget()
    with pytest.raises(DataError, match=kind):
        build(lambda fn, _, x: fn.decoders.image(x, device=decoder_device), as_bytes(files)).run()


@pytest.mark.gpu
def test_a_sound_file_is_walked_once_for_the_library(photos, monkeypatch):
    graph = lambda fn, _, x: fn.decoders.image(x, device="mixed", decoder="nvimgcodec")
    build(graph, as_bytes(photos)).run()
    forbid_indexing(monkeypatch)
    assert_close(samples(build(graph, as_bytes(photos)).run()[0]), [pillow(file) for file in photos], 8)


def test_surplus_data_is_a_warning_since_the_picture_may_be_whole():
    for _ in range(3):
        with pytest.warns(DamageWarning, match="left over.*, in sample 0"):
            check([damaged("left over")])


def test_a_file_that_lacks_only_its_end_marker_decodes(photos, decoder_device):
    for _ in range(3):
        assert_close(crop_once([photos[0][:-2]], device=decoder_device), [pillow(photos[0])[100:150, 120:160]])
    with pytest.raises(DataError, match="cut short"):
        crop_once([photos[0][:-4]], start=(0, 0))
    with pytest.raises(DataError, match="cut short"):  # as an interrupted download leaves it
        crop_once([photos[0][:9000] + bytes(90000)], start=(0, 0))


def test_the_damaged_reference_files():
    def outcome(path):
        with warnings.catch_warnings(action="error", category=DamageWarning):
            try:
                for _ in range(2):
                    crop_once([path.read_bytes()], start=(60, 90), shape=(8, 8))
            except (DataError, DamageWarning):
                return True
        return False

    assert [path.name for path in shared("data/images/damaged").iterdir() if not outcome(path)] == ["jpeg_no_eoi.jpg"]


def test_mutations_stay_in_bounds():
    report = python("-m", "tests.fuzz_jpeg", 6000, NUMBA_BOUNDSCHECK="1").stdout
    for outcome in ("progressive, sound", "verdict 1, own points, then 1", "forged points, then 4", "verdict 5"):
        assert outcome in report
    assert not re.search("verdict 1, own points, then [^1]", report)


def test_the_commands(tmp_path, photos, sought, monkeypatch):
    def headrace(*arguments):
        command = [sys.executable, "-m", "headrace", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
        return result.returncode, result.stdout

    write_encoded(tmp_path / "lmdb", [("", file, 0) for file in photos[:4]])
    (tmp_path / "folder" / "deep").mkdir(parents=True)
    others = [encode(picture(99, 99), progressive=True), damaged("ends early"), b""]
    for index, file in enumerate(photos[2:] + others):
        (tmp_path / "folder" / "deep" / f"{index}.jpg").write_bytes(file)
    status, report = headrace("index", tmp_path / "lmdb", tmp_path / "folder")
    assert status == 1 and "6 indexed, 2 already indexed, 1 not indexable or too small, 2 damaged" in report
    assert "5.jpg: the JPEG's data ends early" in report and "7 entries" in report
    forbid_indexing(monkeypatch)
    check(photos)
    assert sought == [True] * 6
    assert headrace("cache", "clear")[1].splitlines()[1] == "0 entries, 0.0 MiB of at most 8 GiB"
