"""The pixels of just those regions of a batch's pictures that are needed, each by the decoder that suits it."""

import contextlib
import enum
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from headrace.compiling import brief
from headrace.errors import SampleError
from headrace.readers import (
    jpeg_header,
    jpeg_progressive,
    jpeg_walk,
    nvimgcodec,
    pillow_decoder,
    png_decoder,
    png_header,
)
from headrace.readers.jpeg_header import FORM, HAS_END, HEIGHT, ORIENTATION
from headrace.readers.jpeg_index import Entries
from headrace.readers.jpeg_lanes import Scans
from headrace.readers.nvimgcodec import BOTTOM, LEFT, RIGHT, TOP
from headrace.readers.pictures import Pictures, cut_short
from headrace.readers.samples import Share, bounds_of
from headrace.readers.seeking import CropSeeker, Visits
from headrace.types import Array

_NARROWEST = 12
_END_MARKER = np.array([0xFF, jpeg_header.EOI], np.uint8)
_LUMA = np.array([19595, 38470, 7471]) / 2**16  # Pillow's weights

# By EXIF orientation: whether the stored rows, and the stored columns, run backwards. From 5 on they also swap.
_BACKWARDS = np.array([[0, 0], [0, 0], [0, 1], [1, 1], [1, 0], [0, 0], [1, 0], [1, 1], [0, 1]], bool)


class Route(enum.Enum):
    """What decodes the JPEGs that the seek index covers."""

    CPU = enum.auto()
    LIBJPEG9 = enum.auto()  # the CPU, with that library's pixels
    NVJPEG = enum.auto()
    TRITON = enum.auto()


_ON_CPU = Route.CPU, Route.LIBJPEG9
Loops = Callable[[bool], Array]  # those of the CPU's JPEG decoder, perhaps with that for progressive pictures


class Surface(Protocol):
    """Memory to decode into, on either device. It counts in bytes."""

    address: int
    device_id: int
    stream: int

    def write(self, offset: int, pixels: Array) -> None: ...


@brief
def _lay_out(
    headers: Array,
    channels: Array,
    wanted: Array,
    start: Array,
    end: Array,
    sizes: Array,
    firsts: Array,
    strides: Array,
) -> None:
    """From the lowest and highest upright pixels that are `wanted`, find the stored regions, and how they lie."""
    for sample in range(len(headers)):
        orientation, step, firsts[sample] = headers[sample, ORIENTATION], channels[sample], 0
        for axis in (1, 0):
            upright, extent = axis ^ (orientation >= 5), headers[sample, HEIGHT + axis]
            low, high, backwards = wanted[0, sample, upright], wanted[1, sample, upright], _BACKWARDS[orientation, axis]
            first, last = (extent - 1 - high, extent - low) if backwards else (low, high + 1)
            # libjpeg-turbo upsamples chroma more crudely in a very narrow region than in the whole picture.
            start[sample, axis] = min(first, max(extent - axis * _NARROWEST, 0))
            end[sample, axis] = max(last, min(start[sample, axis] + axis * _NARROWEST, extent))
            firsts[sample] += ((last - 1 if backwards else first) - start[sample, axis]) * step
            strides[sample, upright] = -step if backwards else step
            step *= end[sample, axis] - start[sample, axis]
        sizes[sample] = step


class Regions:
    """How the upright pixels from `low` to `high`, inclusive, will lie in memory.

    Sample `i` takes `sizes[i]` elements, with pixel `low[i]` at `firsts[i]`. Orientation only changes the `strides`.
    The samples in `by_libraries` are for `decode`, and any others are in the `scans`.
    """

    def __init__(self, pictures: Pictures, low: Array, high: Array, visits: Visits, route: Route) -> None:
        self._pictures, self._route = pictures, route
        self._start, self._end = np.empty((2, len(low), 2), np.int64)
        self.sizes, self.firsts = np.empty((2, len(low)), np.int64)
        self.strides = np.ones((len(low), 3), np.int64)
        results = self._start, self._end, self.sizes, self.firsts, self.strides
        _lay_out(pictures.headers, pictures.channels, np.array([low, high]), *results)
        self.seeker: CropSeeker | None = None
        seekable = pictures.headers[:, jpeg_header.SEEKABLE] == 1
        by_triton = seekable & (route is Route.TRITON and pictures.dtype.itemsize == 1)
        if pictures.as_stored and by_triton.any():  # One launch has one number of channels.
            by_triton &= pictures.channels == pictures.channels[by_triton].max()
        self._by_triton, self.by_libraries = np.flatnonzero(by_triton), np.flatnonzero(~by_triton)
        if np.count_nonzero(seekable | pictures.headers[:, jpeg_header.LAYERED]):
            region = self._start, self._end
            self.seeker = CropSeeker(pictures.files, pictures.headers, *region, visits)

    def scans(self, offsets: Array, group: int, lane_bytes: int, share: Share) -> Scans | None:
        """What the Triton decoder needs, if it has any samples. Sample `i` will go to `offsets[i]`."""
        if not (self.seeker and len(self._by_triton)):
            return None
        self.seeker.prepare_lanes(self._by_triton, share)
        windows = self._windows(self.seeker, offsets[:-1])
        return Scans(self.seeker.entries, self._by_triton, self.seeker.boxes, windows, group, lane_bytes)

    def _windows(self, seeker: CropSeeker, places: Array) -> Array:
        return np.concatenate([self._end - self._start, places[:, None], self._start - seeker.corners], axis=1)

    def decode(self, samples: Array, surface: Surface, offsets: Array, loops: Loops) -> dict[str, int]:
        """Decode some of the samples. Sample `i` goes to `offsets[i]` in `surface`. Returns how many took each path."""
        pictures, places = self._pictures, offsets[:-1] * self._pictures.dtype.itemsize
        is_jpeg = pictures.headers[samples, FORM] != jpeg_header.NOT_JPEG
        counts = Counter(self._jpegs(samples[is_jpeg], surface, places, loops) if is_jpeg.any() else {})
        if pictures.pngs is not None and len(pngs := samples[pictures.pngs[samples, png_header.DEPTH] > 0]):
            with self._targets(pngs, surface, places) as targets:
                self._pngs(pngs, pictures.pngs[pngs], targets)
            counts["libdeflate"] = len(pngs)
        for sample in filter(pictures.others.__contains__, samples[~is_jpeg].tolist()):
            form, found = pictures.others[sample]
            pixels = pillow_decoder.decode(pictures.files[sample], form, sample, found, pictures.as_stored)
            if pixels.shape[:2] != found[:2] or (pictures.as_stored and pixels.shape[2] != found.channels):
                raise SampleError(sample, "the picture is damaged: its size is not the one in its header")
            (top, left), (bottom, right) = self._start[sample], self._end[sample]
            region = _conformed(pixels[top:bottom, left:right], found.white, pictures.channels[sample], pictures.dtype)
            surface.write(int(places[sample]), region.view(np.uint8))
            counts[found.decoder] += 1
        return counts

    @contextlib.contextmanager
    def _targets(self, samples: Array, surface: Surface, places: Array) -> Iterator[Array]:
        """For each of the batch's samples, the address at which the host writes it if it is among these."""
        if self._route in _ON_CPU:
            yield surface.address + places
            return
        bounds = bounds_of(self.sizes[samples] * self._pictures.dtype.itemsize)
        staged, targets = np.empty(bounds[-1], np.uint8), np.zeros_like(places)
        targets[samples] = staged.ctypes.data + bounds[:-1]
        yield targets
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(samples) > 1) + 1).tolist(), len(samples)]):
            surface.write(int(places[samples[first]]), staged[bounds[first] : bounds[last]])  # a run of neighbours

    def _pngs(self, samples: Array, headers: Array, targets: Array) -> None:
        pictures, files = self._pictures, self._pictures.files
        jobs = np.column_stack([files.offsets, files.shapes, self._start, self._end, targets, pictures.channels])
        done = png_decoder.decode(files.data, jobs[samples], headers, pictures.dtype, pictures.as_stored)
        if done < len(samples):
            damage = "the PNG is damaged: its data is invalid, or fails its checksum"
            raise SampleError(int(samples[done]), damage if headers[done, png_header.HAS_END] else cut_short("PNG"))

    def _jpegs(self, samples: Array, surface: Surface, places: Array, loops: Loops) -> Counter[str]:
        pictures, counts, seeker = self._pictures, Counter[str](), self.seeker
        if seeker and pictures.dtype.itemsize == 1:
            # nvJPEG would do a progressive file's Huffman decoding on the host too, after our search for damage.
            is_ours = pictures.headers[samples, jpeg_header.LAYERED] == 1
            if self._route in _ON_CPU or not nvimgcodec.is_usable(surface.device_id):
                is_ours |= seeker.entries.walkable[samples]
            if len(own := samples[is_ours]):
                with self._targets(own, surface, places) as targets:
                    left, counts["seek index"] = self._by_numba(seeker, own, self._windows(seeker, targets), loops)
                counts["Numba"] = len(own) - len(left) - counts["seek index"]
                samples = np.concatenate([samples[~is_ours], left])
        return counts + self._by_libraries(samples, surface, places) if len(samples) else counts

    def _by_numba(self, seeker: CropSeeker, samples: Array, windows: Array, loops: Loops) -> tuple[Array, int]:
        """Returns the samples that are left to a library, and how many had an index."""
        walkable, channels, left, indexed = seeker.entries.walkable[samples], self._pictures.channels, samples[:0], 0
        if len(own := samples[walkable]):
            left, indexed = seeker.decode(own, windows, channels, loops(False), self._route is Route.LIBJPEG9)
        if len(own := samples[~walkable]):
            odd = jpeg_progressive.decode(seeker.entries, own, seeker.boxes, windows, channels, loops(True))
            left = np.concatenate([left, odd])
        return left, indexed

    def _by_libraries(self, samples: Array, surface: Surface, places: Array) -> Counter[str]:
        pictures, files = self._pictures, self._pictures.files
        if self.seeker:
            self.seeker.vet(samples)
        jpeg_walk.vet(self.seeker.entries if self.seeker else Entries(files, pictures.headers), samples)
        sources = files.data.ctypes.data + files.offsets
        columns = sources, files.shapes, pictures.stored, self._start, self._end, surface.address + places
        jobs, channels = np.column_stack([column[samples] for column in columns]), pictures.channels[samples]
        done = pictures.headers[samples, FORM] == jpeg_header.COMMON
        done &= pictures.dtype.itemsize == 1 and nvimgcodec.is_usable(surface.device_id)
        for count in set(channels[done].tolist()):  # Where the library fails, Pillow manages or says why.
            alike = done & (channels == count)
            done[alike] = nvimgcodec.decode(jobs[alike], count, surface.device_id, surface.stream)
        for sample, job in zip(samples[~done].tolist(), jobs[~done]):
            surface.write(int(places[sample]), self._by_pillow(files[sample], sample, job).view(np.uint8))
        return Counter({"nvImageCodec": int(done.sum()), "Pillow": int((~done).sum())})

    def _by_pillow(self, file: Array, sample: int, job: Array) -> Array:
        header, size = self._pictures.headers[sample], job[nvimgcodec.HEIGHT : nvimgcodec.WIDTH + 1]
        if not header[HAS_END]:
            file = np.concatenate([file, _END_MARKER])
        is_gray = self._pictures.channels[sample] == 1
        pixels = pillow_decoder.decode_jpeg(file, sample, size, header[jpeg_header.COMPONENTS], is_gray)
        return pixels[job[TOP] : job[BOTTOM], job[LEFT] : job[RIGHT]].astype(self._pictures.dtype, copy=False)


@np.errstate(over="ignore", invalid="ignore")  # Maps mark their gaps with the lowest float.
def _conformed(pixels: Array, white: int, channels: int, dtype: np.dtype[Any]) -> Array:
    """With so many channels, and scaled only if `dtype` is too narrow. Alpha is dropped, not blended."""
    if dtype.itemsize == 1 and (pixels.itemsize > 1 or white != 255):
        pixels = np.rint(np.nan_to_num(pixels * np.float32(255 / (white or 255)))).clip(0, 255).astype(np.uint8)
    if pixels.shape[2] != channels:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(channels, axis=2)
    if pixels.shape[2] != channels:
        luma = pixels @ _LUMA[:, None]
        pixels = luma if pixels.dtype.kind == "f" else np.floor(luma + 0.5)
    return pixels if pixels.dtype == dtype == np.uint8 else np.ascontiguousarray(pixels, dtype)
