"""A batch of encoded pictures: their shapes from the headers, then the pixels of just the regions that are needed."""

import enum
from typing import Protocol

import numpy as np

from headrace.compiling import brief
from headrace.errors import DataError, SampleError, require
from headrace.jpeg_layout import SOUND
from headrace.readers import jpeg_header, jpeg_index, nvimgcodec, pillow_decoder
from headrace.readers.jpeg_header import FORM, HAS_END, HEIGHT, ORIENTATION, WIDTH
from headrace.readers.jpeg_index import Entries
from headrace.readers.jpeg_lanes import Scans
from headrace.readers.nvimgcodec import BOTTOM, LEFT, LENGTH, RIGHT, SOURCE, TOP
from headrace.readers.samples import Samples, Share
from headrace.readers.seeking import CropSeeker, Visits
from headrace.types import Array

MAX_PIXELS = 2**28
_NARROWEST = 12
_CUT_SHORT = "the JPEG's data ends early: it is cut short"
_END_MARKER = np.array([0xFF, jpeg_header.EOI], np.uint8)

# By EXIF orientation: whether the stored rows, and the stored columns, run backwards. From 5 on they also swap.
_BACKWARDS = np.array([[0, 0], [0, 0], [0, 1], [1, 1], [1, 0], [0, 0], [1, 0], [1, 1], [0, 1]], bool)


class Route(enum.Enum):
    """What decodes the JPEGs that the seek index covers."""

    CPU = enum.auto()
    NVJPEG = enum.auto()
    TRITON = enum.auto()


class Surface(Protocol):
    """Memory to decode into, on either device."""

    address: int
    device_id: int
    stream: int

    def write(self, offset: int, pixels: Array) -> None: ...


class Pictures:
    """`shapes` are those of the decoded pictures, upright if asked."""

    def __init__(self, files: Samples, channels: int, upright: bool) -> None:
        self.files, self.channels = files, channels
        lengths = files.shapes[:, 0]
        require(lengths > 0, lambda _: "the picture's data is empty", DataError)
        self.headers = headers = jpeg_header.parse(files.data, files.offsets, lengths)
        forms = headers[:, FORM]
        require(forms != jpeg_header.CUT_SHORT, lambda _: _CUT_SHORT, DataError)
        require(forms != jpeg_header.MALFORMED, lambda _: "the JPEG's header is damaged", DataError)
        if not upright:
            headers[:, ORIENTATION] = 1
        for sample in np.flatnonzero(forms == jpeg_header.NOT_JPEG).tolist():
            headers[sample, [HEIGHT, WIDTH, ORIENTATION]] = pillow_decoder.header(files[sample], sample, upright)
        self.stored = sizes = headers[:, HEIGHT : WIDTH + 1]
        require(
            sizes.prod(axis=1, dtype=np.float64) <= MAX_PIXELS,
            lambda i: f"the picture declares {sizes[i, 1]}x{sizes[i, 0]} pixels, over the limit of {MAX_PIXELS:,}",
            DataError,
        )
        if len(unended := np.flatnonzero((forms == jpeg_header.RARE) & (headers[:, HAS_END] == 0))):
            entries = Entries(files, headers)  # Only a walk can tell whether more than the end marker is missing.
            entries.build(unended)
            for sample in unended[entries.verdicts(unended) != SOUND].tolist():
                raise SampleError(sample, _CUT_SHORT)
        self.shapes = np.full((len(headers), 3), channels)
        self.shapes[:, :2] = np.where(headers[:, ORIENTATION, None] >= 5, sizes[:, ::-1], sizes)


@brief
def _lay_out(
    headers: Array, channels: int, wanted: Array, start: Array, end: Array, sizes: Array, firsts: Array, strides: Array
) -> None:
    """From the lowest and highest upright pixels that are `wanted`, find the stored regions, and how they lie."""
    for sample in range(len(headers)):
        orientation, step, firsts[sample] = headers[sample, ORIENTATION], channels, 0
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

    Sample `i` takes `sizes[i]` bytes, with pixel `low[i]` at `firsts[i]`. Orientation only changes the `strides`.
    The samples in `by_libraries` are for `decode`, and any others are in the `scans`.
    """

    def __init__(self, pictures: Pictures, low: Array, high: Array, visits: Visits, route: Route) -> None:
        self._pictures = pictures
        self._start, self._end = np.empty((2, len(low), 2), np.int64)
        self.sizes, self.firsts = np.empty((2, len(low)), np.int64)
        self.strides = np.ones((len(low), 3), np.int64)
        results = self._start, self._end, self.sizes, self.firsts, self.strides
        _lay_out(pictures.headers, pictures.channels, np.array([low, high]), *results)
        self.seeker: CropSeeker | None = None
        seekable = pictures.headers[:, jpeg_header.SEEKABLE] == 1
        by_triton = seekable & (route is Route.TRITON)
        self._by_triton, self.by_libraries = np.flatnonzero(by_triton), np.flatnonzero(~by_triton)
        if len(self._by_triton) or (seekable & (pictures.files.shapes[:, 0] >= jpeg_index.MIN_LENGTH)).any():
            region = self._start, self._end
            self.seeker = CropSeeker(pictures.files, pictures.headers, *region, visits, used=route is not Route.NVJPEG)

    def scans(self, offsets: Array, group: int, lane_bytes: int, share: Share) -> Scans | None:
        """What the Triton decoder needs, if it has any samples. Sample `i` will go to `offsets[i]`."""
        if not (self.seeker and len(self._by_triton)):
            return None
        self.seeker.prepare_lanes(self._by_triton, share)
        windows = np.column_stack([self._end - self._start, offsets[:-1], self._start - self.seeker.corners])
        return Scans(self.seeker.entries, self._by_triton, self.seeker.boxes, windows, group, lane_bytes)

    def decode(self, samples: Array, surface: Surface, offsets: Array) -> dict[str, int]:
        """Decode some of the samples. Sample `i` goes to `offsets[i]` in `surface`. Returns how many took each path."""
        pictures, files = self._pictures, self._pictures.files
        sources = files.data.ctypes.data + files.offsets
        columns = sources, files.shapes, pictures.stored, self._start, self._end, surface.address + offsets[:-1]
        jobs = np.column_stack([column[samples] for column in columns])
        by_library = pictures.headers[samples, FORM] == jpeg_header.COMMON
        spliced: dict[int, int] = {}
        if splices := self.seeker and self.seeker.splice(samples):
            rows, small = np.searchsorted(samples, splices.samples), splices.files
            jobs[rows, SOURCE], jobs[rows, LENGTH] = small.data.ctypes.data + small.offsets, small.shapes[:, 0]
            jobs[rows, nvimgcodec.HEIGHT : nvimgcodec.WIDTH + 1] = splices.sizes
            jobs[rows, TOP : RIGHT + 1] -= np.tile(splices.corners, 2)
            by_library[rows] = pictures.headers[splices.samples, jpeg_header.IS_RGB] == 0
            spliced = {row: index for index, row in enumerate(rows.tolist())}
        by_library &= nvimgcodec.is_installed()
        if by_library.any():  # Where the library fails, Pillow either manages or says what is wrong.
            place = surface.device_id, surface.stream
            by_library[by_library] = nvimgcodec.decode(jobs[by_library], pictures.channels, *place)
        for row in np.flatnonzero(~by_library).tolist():
            sample = int(samples[row])
            file = small[spliced[row]] if row in spliced else files[sample]
            surface.write(int(offsets[sample]), self._by_pillow(file, sample, jobs[row]))
        whole = np.count_nonzero(by_library) - (np.count_nonzero(by_library[rows]) if spliced else 0)
        return {"seek index": len(spliced), "nvImageCodec": int(whole), "Pillow": int(len(jobs) - len(spliced) - whole)}

    def _by_pillow(self, file: Array, sample: int, job: Array) -> Array:
        header = self._pictures.headers[sample]
        if header[FORM] != jpeg_header.NOT_JPEG and not header[HAS_END]:
            file = np.concatenate([file, _END_MARKER])
        pixels = pillow_decoder.decode(file, sample, gray=self._pictures.channels == 1)
        if pixels.shape[:2] != (job[nvimgcodec.HEIGHT], job[nvimgcodec.WIDTH]):
            raise SampleError(sample, "the picture is damaged: its size is not the one in its header")
        return pixels[job[TOP] : job[BOTTOM], job[LEFT] : job[RIGHT]]
