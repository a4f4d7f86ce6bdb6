"""Runs the CPU's JPEG decoder on some files of a batch, for their pixels, their seek indexes, or both."""

import threading
from itertools import pairwise
from typing import Any

import numpy as np

from headrace import jpeg_layout as layout
from headrace.compiling import address_of, compiled
from headrace.jpeg_layout import SLOTS, SOUND, UNKNOWN
from headrace.readers import jpeg_decoder, jpeg_planes
from headrace.readers.jpeg_decoder import CHANNELS, JOB_COLUMNS, POINTS, SPARE, STRIDE, Task, Work
from headrace.readers.jpeg_index import HEAD, Entries, seal
from headrace.readers.jpeg_lanes import WHOLE, Scans, write_some
from headrace.readers.jpeg_symbols import SLACK
from headrace.readers.samples import own_pages
from headrace.types import Array

_GROUP = 2**23  # bytes of files at a time, unless that is too few of them to fill the slots
_KEPT_SCRATCH = 2**25
_ONE_MCU = np.array([0, 0, 1, 1, 1, 1])
_NO_LOOPS = np.zeros(0, np.int64)

_of_this_thread = threading.local()


def scratch(size: int) -> Array:
    """Valid until this thread's next call."""
    kept = getattr(_of_this_thread, "scratch", None)
    if kept is None or len(kept) < size:
        kept = own_pages(size + size // 4)
        _of_this_thread.scratch = kept if size <= _KEPT_SCRATCH else None
    return kept


def _work(address: int, room: int) -> Work:
    """`address` is that of `AREA` bytes, and then `room` for the planes of each picture in work."""
    if not hasattr(_of_this_thread, "work"):
        _of_this_thread.work = jpeg_decoder.new_work()
    area = address + 63 & -64
    return Work(area, area + jpeg_decoder.AREA - 64, room, *_of_this_thread.work)


@compiled
def _run(parts: Any, jobs: Array, loops: Array, work: Work, numbers: Array, spare: Array) -> None:
    """One call does it all, since beside a busy thread each return to Python costs milliseconds."""
    files, records, headers, words, standard, pictures, bounds, verdicts, lanes, data = parts
    write_some(0, len(jobs), files, records, headers, words, standard, pictures, bounds, verdicts, lanes, data, numbers)
    for job in range(len(jobs)):
        jobs[job, STRIDE], jobs[job, SPARE] = records[job, 5], -(verdicts[job] != SOUND)
        if jobs[job, POINTS]:
            jobs[job, POINTS] = address_of(words) + 8 * (records[job, 2] + HEAD)
        if not jobs[job, CHANNELS]:
            pictures[job, layout.BOX_ROWS] = 0
    jpeg_decoder.decode(Task(pictures, jobs, lanes, verdicts, address_of(data), loops), work)
    for job in range(len(jobs)):
        if jobs[job, POINTS]:
            offset, length, start, end = records[job, 0], records[job, 1], records[job, 2], records[job, 3]
            record, unread = files[offset : offset + length], jobs[job, SPARE]
            seal(record, headers[job], records[job], words[start:end], verdicts[job], unread >= 0, unread > 1, spare)
        if jobs[job, SPARE] < 0 and verdicts[job] == layout.UNUSUAL:
            verdicts[job] = UNKNOWN


def decode(
    entries: Entries,
    samples: Array,
    boxes: Array,
    windows: Array,
    channels: Array,
    builds: Array,
    loops: Array,
    as_libjpeg9: bool = False,
) -> Array:
    """The other arrays have a row for every file, as for `Scans`. A window's offset is its address.

    Returns each sample's verdict on what was read. It is UNKNOWN, with no pixels, if libjpeg would refuse its tables.
    """
    lengths, verdicts = entries.jobs[samples, 1], np.empty(len(samples), np.int64)
    order = np.argsort(-lengths, kind="stable")  # The slots then finish together.
    groups = min(lengths.sum() // _GROUP, len(samples) // SLOTS - 1) + 1
    for first, last in pairwise(len(samples) * part // max(groups, 1) for part in range(max(groups, 1) + 1)):
        own = samples[order[first:last]]
        scans, jobs = Scans(entries, own, boxes, windows, 1, WHOLE), np.empty((len(own), JOB_COLUMNS), np.int64)
        jobs[:, CHANNELS], jobs[:, POINTS] = channels[own], builds[own]
        if as_libjpeg9:
            jpeg_planes.as_libjpeg9(scans.pictures)
        room, used = jpeg_planes.room_needed(scans.pictures), scans.nbytes + SLACK
        memory = scratch(used + jpeg_decoder.AREA + room * min(len(own), SLOTS))
        parts, work = scans.parts(memory[: scans.nbytes]), _work(memory.ctypes.data + used, room)
        spare = np.empty(lengths[order[first]] + 64, np.uint8)
        _run(parts, jobs, loops, work, np.empty((2, 3), np.int64), spare)
        verdicts[order[first:last]] = scans.sections(memory).verdicts.view(np.int32)
    return verdicts


def build(entries: Entries, samples: Array) -> None:
    """Index files, which must be seekable and have no verdict."""
    if len(samples):
        count = len(entries.jobs)
        nothing = np.zeros((count, 5), np.int64)
        decode(entries, samples, np.tile(_ONE_MCU, (count, 1)), nothing, nothing[:, 0], np.ones(count, bool), _NO_LOOPS)
