"""The CPU's decoder of progressive JPEGs. It walks every scan, but keeps and transforms only the window's blocks."""

from typing import Any

import numpy as np

from headrace import jpeg_layout as layout
from headrace.compiling import address_of, apart, brief, call_native, compiled, pointer
from headrace.jpeg_layout import CHUNK, PLANE_COLUMNS, PLANES, QUANTIZER_WORDS, SOUND, UNKNOWN
from headrace.readers import jpeg_lanes, jpeg_planes, jpeg_walk
from headrace.readers.jpeg_blocks import ODD, Work
from headrace.readers.jpeg_header import COMPONENTS
from headrace.readers.jpeg_index import Entries, refuse_damage
from headrace.readers.jpeg_scans import scratch
from headrace.readers.jpeg_walk import ACROSS, DOWN, END_SLOT, FIRST, FIRST_SLOT, PITCH
from headrace.types import Array


@brief
def _describe(data: Array, jobs: Array, headers: Array, boxes: Array, pictures: Array) -> None:
    for job in range(len(jobs)):
        jpeg_lanes.describe(data[jobs[job, 0] : jobs[job, 0] + jobs[job, 1]], headers[job], boxes[job], pictures[job])


@apart
def _box(picture: Array, grids: Array, component: int) -> tuple[int, int, int, int]:
    """Its top, left, height and width in a component's blocks. Whatever a lone one declares, its MCU is one block."""
    is_grey = picture[layout.COLOURS] == layout.GREY
    down, across = (1, 1) if is_grey else (grids[component, DOWN], grids[component, ACROSS])
    top, left = picture[layout.BOX_TOP] * down, picture[layout.BOX_LEFT] * across
    return top, left, picture[layout.BOX_ROWS] * down, picture[layout.BOX_COLUMNS] * across


@apart
def _give_slots(picture: Array, components: int, work: Work) -> None:
    """The first chunk is for the blocks that are not wanted."""
    slot, work.slots[:] = CHUNK, 0
    for component in range(components):
        grid, (top, left, rows, columns) = work.grids[component], _box(picture, work.grids, component)
        for row in range(rows):
            own = work.slots[grid[FIRST] + (top + row) * grid[PITCH] + left :]
            for column in range(columns):
                own[column] = slot + row * columns + column
        grid[FIRST_SLOT] = slot
        grid[END_SLOT] = slot = slot + rows * columns + CHUNK - 1 & -CHUNK
    work.corrections[:slot], work.values[: 64 * slot] = 0, 0


@apart
def _transform(picture: Array, component: int, work: Work, plan: Array, spare: Any, loop: int) -> None:
    """Fill a component's plane."""
    quantizers, samples, words = spare
    _, _, rows, columns = _box(picture, work.grids, component)
    at, pitch = jpeg_planes.corner(plan, picture[PLANES + component * PLANE_COLUMNS], 0, 0)
    words[0], words[2], column = address_of(samples), address_of(quantizers) + 4 * 64 * component, 0
    for done in range(0, rows * columns, CHUNK):
        words[1] = address_of(work.values) + 2 * 64 * (work.grids[component, FIRST_SLOT] + done)
        call_native(loop, (address_of(words), CHUNK))
        for block in range(min(CHUNK, rows * columns - done)):
            for line in range(8):
                pointer(at + line * pitch, np.int64)[column] = samples[line * CHUNK + block]
            at, column = (at, column + 1) if column + 1 < columns else (at + 8 * pitch, 0)


@compiled
def _run(
    data: Array, jobs: Array, headers: Array, pictures: Array, channels: Array, loops: Array, work: Work, room: int,
    plan: Array, spare: Any, verdicts: Array,
) -> None:  # fmt: skip
    for job in range(len(jobs)):
        record, header, picture = data[jobs[job, 0] : jobs[job, 0] + jobs[job, 1]], headers[job], pictures[job]
        if not jpeg_walk.open_frame(record, header, work):
            continue
        _give_slots(picture, header[COMPONENTS], work)
        verdict = jpeg_walk.walk(record, header, work)
        verdicts[job] = UNKNOWN if verdict == SOUND and work.state[ODD] else verdict
        if verdicts[job] == SOUND:
            jpeg_lanes.write_quantizers(record, header, spare[0])
            jpeg_planes.lay_out(picture, room, plan)
            for component in range(header[COMPONENTS]):
                _transform(picture, component, work, plan, spare, loops[layout.PLAIN_INVERSE_DCT])
            jpeg_planes.write_pixels(picture, plan, picture[layout.OUT], channels[job], loops, spare[2])


def decode(entries: Entries, samples: Array, boxes: Array, windows: Array, channels: Array, loops: Array) -> Array:
    """The arguments are as for `jpeg_scans.decode`. Returns the samples that are left to a library."""
    files = entries.data, entries.jobs[samples], entries.headers[samples]
    pictures = np.zeros((len(samples), layout.PICTURE_COLUMNS), np.int64)
    _describe(*files, boxes[samples], pictures)
    pictures[:, : layout.LEFT + 1] = windows[samples]
    blocks = pictures[:, layout.BOX_ROWS] * pictures[:, layout.BOX_COLUMNS] * pictures[:, layout.MCU_BLOCKS]
    slots = int(blocks.max()) + 5 * CHUNK & -CHUNK
    memory = scratch(136 * slots + jpeg_planes.room_needed(pictures))
    values, corrections = memory[: 128 * slots].view(np.int16), memory[128 * slots : 136 * slots].view(np.uint64)
    work = jpeg_walk.new_work(files[1][:, 1].max(), jpeg_walk.most_blocks(files[2]), corrections, values)
    plan, verdicts = np.empty((jpeg_planes.PLAN_ROWS, CHUNK), np.int64), np.full(len(samples), UNKNOWN)
    spare = np.empty(QUANTIZER_WORDS, np.int32), np.empty(8 * CHUNK, np.int64), np.empty(9, np.int64)
    _run(*files, pictures, channels[samples], loops, work, memory.ctypes.data + 136 * slots, plan, spare, verdicts)
    refuse_damage(samples, verdicts)
    return samples[verdicts == UNKNOWN]
