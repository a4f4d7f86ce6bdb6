"""A batch of encoded pictures in any formats: what their headers say, and whether they can be decoded."""

from typing import Any

import numpy as np

from headrace.errors import DataError, SampleError, require
from headrace.jpeg_layout import SOUND
from headrace.readers import jpeg_header, jpeg_scans, pillow_decoder, png_header
from headrace.readers.jpeg_header import COMPONENTS, FORM, FRAME, HAS_END, HEIGHT, ORIENTATION, WIDTH
from headrace.readers.jpeg_index import Entries
from headrace.readers.mapped import stand_in
from headrace.readers.pixel_limit import MAX_PIXELS, over_the_limit
from headrace.readers.samples import Samples
from headrace.readers.signatures import formats_of
from headrace.types import Array

AS_STORED = 0  # in place of a number of channels
_STORAGE: dict[int, np.dtype[Any]] = {1: np.dtype(np.uint8), 2: np.dtype(np.uint16), 4: np.dtype(np.float32)}


def cut_short(form: str) -> str:
    return f"the {form}'s data ends early: it is cut short"


class Headers:
    """`shapes` are those of the decoded pictures, upright if asked. With `deep`, more than 8 bits are kept.

    `headers` has a JPEG's row for every picture, of which other formats fill in the size and the orientation.
    """

    def __init__(self, files: Samples, channels: int, upright: bool, deep: bool = False) -> None:
        self.files, self.as_stored = files, channels == AS_STORED
        self.headers = headers = jpeg_header.parse(files.data, files.offsets, files.shapes[:, 0])
        forms = headers[:, FORM]
        require(forms != jpeg_header.CUT_SHORT, lambda _: cut_short("JPEG"), DataError)
        require(forms != jpeg_header.MALFORMED, lambda _: "the JPEG's header is damaged", DataError)
        self.channels = np.where(headers[:, COMPONENTS] == 1, 1, 3)
        # Palette indices and wide integers, which are not to be scaled, have 0.
        self.whites = np.full(len(headers), 255)
        self.pngs: Array | None = None
        self.others: dict[int, tuple[str, pillow_decoder.Header]] = {}
        self.itemsize = 1
        if not upright:
            headers[:, ORIENTATION] = 1
        if len(rest := np.flatnonzero(forms == jpeg_header.NOT_JPEG)):
            self._read_others(rest, upright, deep)
        if len(rare := np.flatnonzero(forms == jpeg_header.RARE)):
            self._note_deep_jpegs(rare)
        if channels:
            self.channels[:] = channels
        self.stored = sizes = headers[:, HEIGHT : WIDTH + 1]
        self.shapes = np.empty((len(headers), 3), np.int64)
        self.shapes[:, :2] = np.where(headers[:, ORIENTATION, None] >= 5, sizes[:, ::-1], sizes)
        self.shapes[:, 2] = self.channels

    def _read_others(self, samples: Array, upright: bool, deep: bool) -> None:
        files = self.files
        forms = formats_of(files.data, files.offsets[samples], files.shapes[samples, 0])
        is_png = forms == "PNG"
        for sample, form in zip(samples[~is_png].tolist(), forms[~is_png].tolist()):
            if not form:
                start = bytes(files[sample][:16])
                cause = stand_in(files[sample]) or f"is not an image in a known format; it starts with {start!r}"
                raise SampleError(sample, f"the picture's data {cause}")
            found = pillow_decoder.header(files[sample], form, sample, upright, deep)
            if not (0 < found.height < 2**32 and 0 < found.width < 2**32 and 0 < found.channels < 2**16):
                raise SampleError(sample, f"the {form}'s header is damaged")
            self.others[sample], self.itemsize = (form, found), max(self.itemsize, found.itemsize)
            self.headers[sample, HEIGHT : ORIENTATION + 1], self.channels[sample] = found[:3], found.channels
            self.whites[sample] = 0 if found.indexed and self.as_stored else found.white
        if is_png.any():
            self._read_pngs(samples[is_png], upright)

    def _note_deep_jpegs(self, samples: Array) -> None:
        """Those of 12 or 16 bits, as from medical scanners, are decoded like another format."""
        bits = self.files.data[self.files.offsets[samples] + self.headers[samples, FRAME] + 4]
        is_deep = (bits > 8) & (bits <= 16) & (self.headers[samples, COMPONENTS] == self.channels[samples])
        for sample, own in zip(samples[is_deep].tolist(), bits[is_deep].tolist()):
            height, width, orientation, channels = self.headers[sample, HEIGHT : COMPONENTS + 1].tolist()
            found = pillow_decoder.Header(height, width, orientation, channels, 2, 2**own - 1, decoder="imagecodecs")
            self.others[sample], self.itemsize = ("JPEG", found), max(self.itemsize, found.itemsize)
            self.headers[sample, FORM], self.whites[sample] = jpeg_header.NOT_JPEG, found.white

    def _read_pngs(self, samples: Array, upright: bool) -> None:
        own = png_header.parse(self.files, samples)
        for row in np.flatnonzero(own[:, png_header.FORM] != png_header.WHOLE).tolist():
            is_cut = own[row, png_header.FORM] == png_header.CUT_SHORT
            raise SampleError(int(samples[row]), cut_short("PNG") if is_cut else "the PNG's header is damaged")
        for row in np.flatnonzero(own[:, png_header.HAS_NOTES] & (own[:, png_header.ORIENTATION] == 1)).tolist():
            sample = int(samples[row])
            found = pillow_decoder.header(self.files[sample], "PNG", sample, upright, False)
            own[row, png_header.ORIENTATION] = found.orientation
        if not upright:
            own[:, png_header.ORIENTATION] = 1
        self.pngs = np.zeros((len(self.headers), png_header.COLUMNS), np.int64)
        self.pngs[samples], is_deep = own, own[:, png_header.DEPTH] == 16
        self.headers[samples, HEIGHT : ORIENTATION + 1] = own[:, png_header.HEIGHT : png_header.ORIENTATION + 1]
        self.channels[samples], self.itemsize = own[:, png_header.SAMPLES], max(self.itemsize, 1 + int(is_deep.any()))
        self.whites[samples] = np.where(own[:, png_header.INDEXED] & self.as_stored, 0, np.where(is_deep, 65535, 255))


class Pictures(Headers):
    """Pictures that are fit to decode, into values of `dtype` that run from 0 to their `whites`."""

    def __init__(self, files: Samples, channels: int, upright: bool, deep: bool = False) -> None:
        super().__init__(files, channels, upright, deep)
        self.dtype = _STORAGE[self.itemsize if deep else 1]
        if not deep:
            self.whites[self.whites > 0] = 255
        sizes, headers = self.stored, self.headers
        pixels = sizes.prod(axis=1, dtype=np.float64)
        for sample, (_, found) in self.others.items():
            pixels[sample] *= -(-found.channels // 4)
        require(pixels <= MAX_PIXELS, lambda i: over_the_limit(*sizes[i, ::-1]), DataError)
        if self.pngs is not None:
            require(png_header.has_enough_data(self.pngs), lambda _: cut_short("PNG"), DataError)
        if len(unended := np.flatnonzero((headers[:, FORM] == jpeg_header.RARE) & (headers[:, HAS_END] == 0))):
            entries = Entries(files, headers)  # Only a walk can tell whether more than the end marker is missing.
            jpeg_scans.build(entries, unended)
            for sample in unended[entries.verdicts(unended) != SOUND].tolist():
                raise SampleError(sample, cut_short("JPEG"))
