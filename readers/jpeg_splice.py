"""Copies the bits of a box of MCUs into a small JPEG of their own, which any decoder turns into the same pixels.

Only the DC differences where the bits are joined change. Nothing is trusted, not even the index: a splice that does
not add up fails, and the caller decodes the original.
"""

from typing import Any

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.readers import jpeg_bits
from headrace.readers.jpeg_bits import (
    SLACK,
    load_tables,
    marker_code,
    peek,
    skip_block,
    skip_mcus,
    table_bytes,
    table_slot,
    unstuff,
)
from headrace.readers.jpeg_header import (
    APP14,
    BLOCKS,
    COMPONENTS,
    DHT,
    DQT,
    EOI,
    FRAME,
    IS_RGB,
    MCU_WIDTH,
    QUANTIZATION,
    RESTART,
    SCAN,
    SCAN_HEADER,
    SOI,
    WIDTH,
)
from headrace.readers.jpeg_index import HEAD, Entries, read_point
from headrace.readers.words import RUN, copy_until_ff, store_word
from headrace.types import Array

_HEADER_ROOM = 4096  # bytes: more than four quantisation tables, six Huffman tables and the small segments
_DC_SIZES = 12
_START = np.frombuffer(bytes([0xFF, SOI, 0xFF, APP14]) + b"\0\x0eAdobe\0d\0\0\0\0", np.uint8)  # The transform is next.


@inlined
def _append(out: Array, at: int, source: Array) -> int:
    for index in range(len(source)):
        out[at + index] = source[index]
    return at + len(source)


@inlined
def _open_segment(out: Array, at: int, marker: int, size: int) -> int:
    out[at], out[at + 1], out[at + 2], out[at + 3] = 0xFF, marker, (size + 2) >> 8, (size + 2) & 255
    return at + 4


@inlined
def _complete_dc_table(out: Array, start: int, at: int, codes: Array) -> int:
    """Note the code of each size in the DC table at `out[start:at]`, and add the sizes that it lacks.

    An optimised table has only the sizes that the picture used. New ones go under the all-ones code, which is never
    taken. Returns the table's new end, or -1 if they do not fit.
    """
    codes[:] = 0
    code = longest = spare = 0
    symbol = start + 16
    for length in range(1, 17):
        for _ in range(out[start + length - 1]):
            if out[symbol] < _DC_SIZES:
                codes[out[symbol]] = code << 8 | length
            code, symbol = code + 1, symbol + 1
            longest, spare = length, code << 4
        code <<= 1
    for size in range(_DC_SIZES):
        if not codes[size]:
            if longest + 4 > 16:
                return -1
            codes[size], out[at] = spare << 8 | longest + 4, size
            out[start + longest + 3] += 1
            spare, at = spare + 1, at + 1
    return at


@inlined
def _write_header(
    record: Array, header: Array, standard: tuple[Array, Array], box: Array, codes: Array, out: Array
) -> int:
    at = _append(out, 0, _START)
    out[at] = header[COMPONENTS] == 3 and not header[IS_RGB]
    at += 1
    for start in header[QUANTIZATION : QUANTIZATION + 4]:
        if start:
            table = record[start : start + 65 + 64 * (record[start] >> 4)]
            at = _append(out, _open_segment(out, at, DQT, len(table)), table)
    frame, at = at, _append(out, at, record[header[FRAME] : header[FRAME] + 10 + 3 * header[COMPONENTS]])
    out[frame + 5], out[frame + 6], out[frame + 7], out[frame + 8] = (
        box[4] >> 8,
        box[4] & 255,
        box[5] >> 8,
        box[5] & 255,
    )
    written = 0
    for row in range(2 * header[COMPONENTS]):
        slot = table_slot(record, header, row)
        if not written >> slot & 1:
            written |= 1 << slot
            out[at + 4] = (slot >> 2) << 4 | slot & 3
            end = _append(out, at + 5, table_bytes(record, header, standard, slot)[0])
            if slot < 4:
                end = _complete_dc_table(out, at + 5, end, codes[slot])
            if end < 0:
                return -1
            _open_segment(out, at, DHT, end - at - 4)
            at = end
    return _append(out, at, record[header[SCAN_HEADER] : header[SCAN]])


@inlined
def _put(joined: Array, at: int, word: Any) -> None:
    """Write at least 57 bits from position `at` on, keeping those before it."""
    kept = np.uint64(joined[at >> 3] & 0xFF00 >> (at & 7)) << np.uint64(56)
    store_word(joined, at >> 3, kept | word >> np.uint64(at & 7))


@inlined
def _copy_bits(joined: Array, at: int, bits: Array, start: int, end: int) -> int:
    """Returns the new length, or -1 if the range is no good or does not fit. Then it stays -1."""
    if at < 0 or not 0 <= start <= end <= 8 * (len(bits) - 8) or at + end - start > 8 * (len(joined) - SLACK):
        return -1
    for done in range(0, end - start, 56):
        _put(joined, at + done, peek(bits, start + done))
    return at + end - start


@inlined
def _put_dc(joined: Array, at: int, difference: int, codes: Array) -> int:
    size = 0
    while abs(difference) >> size:
        size += 1
    if at < 0 or size >= _DC_SIZES:
        return -1
    length = (codes[size] & 255) + size
    value = (codes[size] >> 8) << size | (difference - (difference < 0)) & (1 << size) - 1
    _put(joined, at, np.uint64(value) << np.uint64(64 - length))
    return at + length


@inlined
def _next_interval(record: Array, at: int) -> int:
    """The place after the next marker, or past the record's end."""
    while at < len(record):
        if record[at] == 0xFF:
            at = marker_code(record, at)
            if at == len(record) or record[at]:
                break
        at += 1
    return at + 1


@inlined
def _join(
    record: Array, header: Array, points: Array, mcus: int, stride: int, box: Array, tables: Array, codes: Array,
    state: Array, bits: Array, joined: Array,
) -> int:  # fmt: skip
    """Write the box's bits to `joined`, one run of MCUs at a time. Returns how many there are, or -1."""
    columns, interval, room = -(-header[WIDTH] // header[MCU_WIDTH]), header[RESTART] or mcus, len(bits) - SLACK
    dc, written_dc, jump_dc = state[0], state[1], state[2]
    written_dc[:] = 0
    length = 0
    for row in range(box[0], box[2]):
        first, stop = row * columns + box[1], row * columns + box[3]
        mcu = first // stride * stride
        at, bit = read_point(points[first // stride], header, dc)
        while first < stop:  # A run ends with the row, or at a restart marker.
            last = min(stop, (first // interval + 1) * interval) - 1
            while mcu // interval < first // interval:
                at, bit, mcu = _next_interval(record, at), 0, (mcu // interval + 1) * interval
                dc[:] = 0
            # The run's end is found by walking from the last point in it, and the bits before that are only copied.
            point, size, jump = last // stride, 0, 0
            limit = read_point(points[point + 1], header, jump_dc)[0] + 1 if point + 1 < len(points) else len(record)
            if point * stride > first:
                jump_at, jump = read_point(points[point], header, jump_dc)
                at, size = unstuff(record, at, jump_at, bits, 0, room)
                jump += 8 * size
            at, size = unstuff(record, at, limit, bits, size, room)
            bit = skip_mcus(bits, bit, 8 * size, first - mcu, header, tables, dc)
            for component in range(header[COMPONENTS]):
                for _ in range(header[BLOCKS + component]):
                    if not 0 <= bit <= 8 * size:
                        return -1
                    difference, middle, bit = skip_block(bits, bit, header, tables, component)
                    dc[component] += difference
                    own_codes = codes[table_slot(record, header, 2 * component)]
                    length = _put_dc(joined, length, dc[component] - written_dc[component], own_codes)
                    length, written_dc[component] = _copy_bits(joined, length, bits, middle, bit), dc[component]
            start, mcu = bit, first + 1
            if point * stride > first:
                bit, mcu = jump, point * stride
                dc, jump_dc = jump_dc, dc
            bit = skip_mcus(bits, bit, 8 * size, last + 1 - mcu, header, tables, dc)
            length = _copy_bits(joined, length, bits, start, bit)
            if bit > 8 * size or length < 0:
                return -1
            for component in range(3):
                written_dc[component] = dc[component]
            first, mcu = last + 1, last
    return length


@inlined
def _finish(out: Array, at: int, joined: Array, length: int) -> int:
    """Append the bits, with a zero after each 0xFF, and the end marker. Returns the end, or -1 if they do not fit."""
    _put(joined, length, ~np.uint64(0))
    done, size = 0, (length + 7) >> 3
    while done < size:
        if at + RUN + 4 > len(out):
            return -1
        clean = min(copy_until_ff(out, at, joined, done), size - done)
        if clean == RUN:
            at, done = at + RUN, done + RUN
        elif clean < size - done:
            out[at + clean + 1] = 0
            at, done = at + clean + 2, done + clean + 1
        else:
            at, done = at + clean, size
    out[at], out[at + 1] = 0xFF, EOI
    return at + 2


@compiled
def _splice(
    data: Array, jobs: Array, headers: Array, words: Array, boxes: Array, standard: tuple[Array, Array], tables: Array,
    numbers: Array, bits: Array, joined: Array, out: Array, bounds: Array,
) -> None:  # fmt: skip
    codes, state = numbers[:4], numbers[4:]
    for job in range(len(jobs)):
        offset, length, start, end, mcus, stride = jobs[job]
        record, header, box, free = data[offset : offset + length], headers[job], boxes[job], out[bounds[job] :]
        bounds[job + 1] = bounds[job]
        if len(free) < _HEADER_ROOM or not load_tables(record, header, standard, tables):
            continue
        at = _write_header(record, header, standard, box, codes, free)
        if at >= 0:
            size = _join(
                record, header, words[start + HEAD : end], mcus, stride, box, tables, codes, state, bits, joined
            )
            if size >= 0:
                bounds[job + 1] += max(_finish(free, at, joined, size), 0)


def room_needed(lengths: Array) -> int:
    """Bytes of scratch for splicing files of these lengths. Most of it is never touched."""
    return 2 * (int(lengths.max()) + _HEADER_ROOM) + int(lengths.sum()) + _HEADER_ROOM * len(lengths)


def splice(entries: Entries, samples: Array, boxes: Array, scratch: Array) -> Array:
    """Splice files that have sound entries. File `i` is `scratch[bounds[i] : bounds[i + 1]]`, and empty if it failed.

    A box is its top, left, bottom and right in MCUs, ends excluded, then its height and width in pixels. Returns the
    bounds.
    """
    jobs, bounds = entries.jobs[samples], np.zeros(len(samples) + 1, np.int64)
    longest = int(jobs[:, 1].max()) + _HEADER_ROOM
    out, bits, joined = np.split(scratch, [len(scratch) - 2 * longest, len(scratch) - longest])
    standard, numbers = jpeg_bits.standard_tables(), np.zeros((7, _DC_SIZES), np.int64)
    known = entries.data, jobs, entries.headers[samples], entries.words, boxes, standard
    _splice(*known, jpeg_bits.new_tables(), numbers, bits, joined, out, bounds)
    return bounds
