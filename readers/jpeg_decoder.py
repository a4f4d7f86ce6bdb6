"""The CPU's JPEG decoder. It takes the lanes that the GPU's does, and keeps `SLOTS` of them in work at once.

With a seek index those are rows of one picture, and without one they are different pictures. Such a picture is walked
to its end, which finds any damage, and its seek points too.
"""

from typing import NamedTuple

import numpy as np

from headrace import jpeg_layout as layout
from headrace.compiling import address_of, apart, call_native, inlined, pointer
from headrace.jpeg_layout import BAD_CODE, CHUNK, ENDS_EARLY, MCU_BLOCKS, SLOTS, SOUND, SURPLUS
from headrace.readers import jpeg_planes, jpeg_symbols
from headrace.readers.jpeg_planes import COMPONENT, PAIR, PLAN_ROWS
from headrace.readers.jpeg_stretching import stretch_block
from headrace.readers.jpeg_symbols import ENDS, FIRST_TOKENS, ROW
from headrace.types import Array

# Columns of a slot. Its lane starts at _START, and its chunk at _BIT, with _COUNT MCUs from _MCU on.
_DC = 0
_PICTURE, _PLACE, _START, _BIT, _LIMIT, _POSITION, _STATE, _MCU, _END, _COUNT, _ROW, _COLUMN, _SLOT_COLUMNS = range(
    3, 16
)
_IDLE = -1  # as a picture

# Columns of a job. POINTS is the address of its seek points if they are wanted, and SPARE its unread bytes at the end.
CHANNELS, POINTS, STRIDE, SPARE, JOB_COLUMNS = range(5)

AREA = jpeg_symbols.SIZE + 64


class Work(NamedTuple):
    """A place holds what the lanes of one picture share."""

    area: int  # as in `jpeg_symbols`
    planes: int
    room: int  # of each place's planes
    slots: Array
    owners: Array  # of the places
    plans: Array
    quantizers: Array
    firsts: Array  # a chunk's DC values
    samples: Array
    words: Array
    spare: Array


class Task(NamedTuple):
    pictures: Array
    jobs: Array
    lanes: Array
    verdicts: Array
    data: int
    loops: Array  # those of `jpeg_loops`, if any picture has a window


def new_work() -> tuple[Array, ...]:
    """The arrays of a `Work`. Each call of `decode` leaves them fit for the next."""
    shapes = (SLOTS, _SLOT_COLUMNS), SLOTS, (SLOTS, PLAN_ROWS, CHUNK)
    blocks = np.empty((SLOTS, 64, CHUNK), np.int16), np.zeros(CHUNK, np.int16), np.empty(8 * CHUNK, np.int64)
    spare = np.empty(9 + 3 * SLOTS, np.int64), np.empty((8, 32), np.int32)
    return *(np.full(shape, _IDLE) for shape in shapes), *blocks, *spare


@apart
def _open_picture(task: Task, work: Work, number: int) -> int:
    """The picture's place, which it is given if it has none."""
    place = 0
    for other in range(SLOTS - 1, -1, -1):
        if work.owners[other] == number:
            return other
        if work.owners[other] == _IDLE:
            place = other
    picture, plan, work.owners[place] = task.pictures[number], work.plans[place], number
    first = task.data + 4 * picture[layout.FIRST_WORD]
    jpeg_symbols.take_tables(work.area, place, first + 4 * layout.QUANTIZER_WORDS, picture[layout.LAST_PAIR] + 1)
    jpeg_planes.lay_out(picture, work.planes + place * work.room, plan)
    for step in range(np.uint64(64)):
        own, luma = work.quantizers[place, step], pointer(first + 4 * np.int64(step), np.int32)
        y, cb, cr = np.int16(luma[0] >> 8), np.int16(luma[64] >> 8), np.int16(luma[128] >> 8)
        for block in range(np.uint64(CHUNK)):
            own[block] = y if plan[COMPONENT, block] == 0 else cb if plan[COMPONENT, block] == 1 else cr
    return place


@apart
def _open_lane(task: Task, work: Work, own: Array, lane: Array) -> None:
    picture = task.pictures[lane[layout.PICTURE]]
    own[_PICTURE], own[_PLACE] = lane[layout.PICTURE], _open_picture(task, work, lane[layout.PICTURE])
    own[_START] = 8 * (task.data + 4 * (picture[layout.FIRST_WORD] + lane[layout.WORD]))
    own[_BIT], own[_LIMIT] = own[_START] + (lane[layout.ENTRY] >> 4), own[_START] + lane[layout.LIMIT]
    own[_MCU], own[_END] = (lane[layout.BLOCK] // picture[MCU_BLOCKS], lane[layout.END_BLOCK] // picture[MCU_BLOCKS])
    for component in range(3):
        own[_DC + component] = lane[layout.DC + component]


@inlined
def _open_chunk(task: Task, work: Work, slot: int) -> bool:
    """Start the next MCUs that are all inside the box, or all outside. Returns whether the lane has any that matter."""
    own = work.slots[slot]
    picture, rest = task.pictures[own[_PICTURE]], own[_END] - own[_MCU]
    grid, rows, columns = picture[layout.GRID_COLUMNS], picture[layout.BOX_ROWS], picture[layout.BOX_COLUMNS]
    since = own[_MCU] - picture[layout.BOX_TOP] * grid - picture[layout.BOX_LEFT]
    row, column = divmod(max(since, 0), grid)
    if since >= 0 and row < rows and column < columns:
        run, own[_ROW], own[_COLUMN] = columns - column if columns < grid else rows * grid - since, row, column
    else:
        run, own[_ROW] = -since if since < 0 else grid - column if row + 1 < rows else rest, _IDLE
    if not rest or task.verdicts[own[_PICTURE]] > SURPLUS:
        return False
    if own[_ROW] == _IDLE and run >= rest and not picture[layout.GUESSED_LANES]:
        return False
    own[_COUNT] = min(run, rest, CHUNK // picture[MCU_BLOCKS])
    pairs, blocks = work.plans[own[_PLACE], PAIR], own[_COUNT] * picture[MCU_BLOCKS]
    own[_STATE] = jpeg_symbols.start_chunk(work.area, slot, own[_PLACE], pairs, blocks)
    for step in range(64 if own[_ROW] != _IDLE else 0):
        tokens = pointer(work.area + FIRST_TOKENS + step * ROW + 2 * CHUNK * slot, np.int16)
        for block in range(CHUNK):
            tokens[block] = 0
    return True


@inlined
def _close_chunk(task: Task, work: Work, slot: int) -> None:
    own, words = work.slots[slot], work.words
    number, plan, first, block = own[_PICTURE], work.plans[own[_PLACE]], own[_MCU], 0
    picture, job = task.pictures[number], task.jobs[number]
    ends = pointer(work.area + ENDS + 8 * CHUNK * slot, np.int64)
    point = -(-first // job[STRIDE]) if job[POINTS] else -1
    for mcu in range(first, first + own[_COUNT]):
        if mcu == point * job[STRIDE]:
            bit = (ends[block - 1] if block else own[_BIT]) - own[_START]
            pointer(job[POINTS], np.int64)[point], point = _point(bit, own, task.verdicts[number:]), point + 1
        for _ in range(picture[MCU_BLOCKS]):
            component = np.uint64(plan[COMPONENT, np.uint64(block)])
            own[component] += jpeg_symbols.value_at(work.area, slot, block, 0)
            work.firsts[np.uint64(block)], block = own[component], block + 1
    own[_BIT], own[_MCU] = ends[block - 1], first + own[_COUNT]
    if own[_BIT] > own[_LIMIT] or jpeg_symbols.met_invalid_code(work.area, slot):
        task.verdicts[number] = ENDS_EARLY if own[_BIT] > own[_LIMIT] else BAD_CODE
    elif own[_ROW] != _IDLE:
        words[0], words[1] = address_of(work.samples), work.area + FIRST_TOKENS + 2 * CHUNK * slot
        words[2], words[3] = address_of(work.firsts), address_of(work.quantizers[own[_PLACE]])
        call_native(task.loops[layout.INVERSE_DCT], (address_of(words), block + 15 & -16))
        jpeg_planes.place_blocks(picture, plan, address_of(work.samples), own[_ROW], own[_COLUMN], own[_COUNT])
        if picture[layout.COLOURS] >= layout.RGB:
            _stretch(picture, plan, work, slot)


@apart
def _stretch(picture: Array, plan: Array, work: Work, slot: int) -> None:
    """Write again those of a chunk's blocks that are larger than 8 x 8."""
    own = work.slots[slot]
    for block in range(own[_COUNT] * picture[MCU_BLOCKS]):
        height, width = jpeg_planes.sides(picture, plan[COMPONENT, block])
        if height + width > 16:
            down, column = divmod(own[_COLUMN] + block // picture[MCU_BLOCKS], picture[layout.BOX_COLUMNS])
            at, pitch = jpeg_planes.corner(plan, block % picture[MCU_BLOCKS], own[_ROW] + down, column)
            first, quantizers = work.firsts[block], work.quantizers[own[_PLACE]]
            stretch_block(work.area, slot, block, first, quantizers, height, width, at, pitch, work.spare)


@inlined
def _point(bit: int, own: Array, verdict: Array) -> int:
    """As in `jpeg_index`, but it counts bits from the start of the lane, which has no stuffing."""
    point = bit << 36
    for component in range(3):
        point |= (own[_DC + component] & 0xFFF) << 12 * component
        verdict[0] = max(verdict[0], SOUND if -2048 <= own[_DC + component] < 2048 else layout.UNUSUAL)
    return point


@apart
def _close_lane(task: Task, work: Work, own: Array, is_last: bool) -> None:
    number, own[_PICTURE] = own[_PICTURE], _IDLE
    picture, job = task.pictures[number], task.jobs[number]
    if picture[layout.GUESSED_LANES] and own[_MCU] == own[_END]:
        for at in range((own[_BIT] >> 3) + 2, own[_LIMIT] >> 3):  # Some encoders pad, with a byte or with zeros.
            task.verdicts[number] = max(task.verdicts[number], SURPLUS if pointer(at, np.uint8)[0] else SOUND)
        job[SPARE] = max(job[SPARE], (own[_LIMIT] >> 3) - (own[_BIT] >> 3))
    for slot in range(SLOTS):
        is_last &= work.slots[slot, _PICTURE] != number
    if is_last:
        work.owners[own[_PLACE]] = _IDLE
        if job[CHANNELS] and task.verdicts[number] <= SURPLUS:
            plan, out = work.plans[own[_PLACE]], picture[layout.OUT]
            jpeg_planes.write_pixels(picture, plan, out, job[CHANNELS], task.loops, work.words)


@inlined
def _next_lane(lanes: Array, lane: int) -> int:
    while lane < len(lanes) and not lanes[lane, layout.END_BLOCK]:
        lane += 1
    return lane


@inlined
def decode(task: Task, work: Work) -> None:
    """Write each picture's window at the address in its `OUT` column, and raise its verdict if it is damaged."""
    lanes, lane = task.lanes, _next_lane(task.lanes, 0)
    order, bits, states = work.words[9:], work.words[9 + SLOTS :], work.words[9 + 2 * SLOTS :]
    while True:
        count = 0
        for slot in range(SLOTS):
            own = work.slots[slot]
            if own[_STATE] < 0:
                if own[_PICTURE] != _IDLE:
                    _close_chunk(task, work, slot)
                while own[_PICTURE] == _IDLE or not _open_chunk(task, work, slot):
                    if own[_PICTURE] != _IDLE:
                        _close_lane(task, work, own, lane == len(lanes) or lanes[lane, layout.PICTURE] != own[_PICTURE])
                    if lane == len(lanes):
                        break
                    _open_lane(task, work, own, lanes[lane])
                    lane = _next_lane(lanes, lane + 1)
                own[_POSITION] = own[_BIT]
            states[slot] = 0
            if own[_STATE] >= 0:
                order[count], bits[count], states[count] = slot, own[_POSITION], own[_STATE]
                count += 1
        if not count:
            return
        jpeg_symbols.walk(work.area, bits, states, count)
        for index in range(count):
            work.slots[order[index], _POSITION], work.slots[order[index], _STATE] = bits[index], states[index]
