"""Huffman decoding in Triton, with a thread for each lane of `jpeg_layout`, and the search for unknown seek points.

A guessed lane is walked from its first bit. Huffman codes fall into step by themselves, so it most likely ends at a
true block boundary, and the next lane is walked again from there. That repeats until nothing changes.

The coded bytes are untrusted. Each symbol takes at least one bit and each block at most 64 symbols, which bounds the
loops; words past a lane's data read as zeros; and only blocks inside the picture's box are stored.
"""

from headrace import jpeg_layout as layout
from headrace.kernels.language import constants, jit, tl
from headrace.kernels.table import load_int

PICTURE, WORD, STOP, LIMIT, END_BLOCK, ENTRY, BLOCK, DC, WALKED, PREDECESSORS, LANE_COLUMNS = constants(
    layout, "PICTURE WORD STOP LIMIT END_BLOCK ENTRY BLOCK DC WALKED PREDECESSORS LANE_COLUMNS"
)
BOX_TOP, BOX_LEFT, BOX_ROWS, BOX_COLUMNS, GRID_COLUMNS, MCU_BLOCKS, SCHEDULE, LAST_PAIR, PICTURE_COLUMNS = constants(
    layout, "BOX_TOP BOX_LEFT BOX_ROWS BOX_COLUMNS GRID_COLUMNS MCU_BLOCKS SCHEDULE LAST_PAIR PICTURE_COLUMNS"
)
FIRST_BLOCK, FIRST_WORD, FIRST_LANE, GUESSED_LANES, QUANTIZER_WORDS, ENDS_EARLY, BAD_CODE = constants(
    layout, "FIRST_BLOCK FIRST_WORD FIRST_LANE GUESSED_LANES QUANTIZER_WORDS ENDS_EARLY BAD_CODE"
)
LOOKAHEAD, TABLE_SIZE, SIZE_SHIFT, STEP_SHIFT, LINK_BITS_SHIFT, LINK_OFFSET_SHIFT, INVALID = constants(
    layout, "LOOKAHEAD TABLE_SIZE SIZE_SHIFT STEP_SHIFT LINK_BITS_SHIFT LINK_OFFSET_SHIFT INVALID"
)
BLANK_CODE, BLANK_BITS, BLANK_BLOCKS = constants(layout, "BLANK_CODE BLANK_BITS BLANK_BLOCKS")
_SECOND_LEVEL, _REST = tl.constexpr(1 << layout.LOOKAHEAD), tl.constexpr(16 - layout.LOOKAHEAD)
_SYMBOLS_PER_VOTE = tl.constexpr(8)


@jit
def _big_endian(word: tl.tensor) -> tl.tensor:
    word = word.to(tl.uint32)
    return word << 24 | (word & 0xFF00) << 8 | word >> 8 & 0xFF00 | word >> 24


@jit
def _word(words: tl.tensor, bit: tl.tensor, limit: tl.tensor, wanted: tl.tensor, kept: tl.tensor) -> tl.tensor:
    """The word that holds a bit, where it is `wanted`."""
    return tl.load(words + (bit >> 5), mask=wanted & (bit & -32 < limit), other=tl.where(wanted, 0, kept))


@jit
def _walk(
    lane: tl.tensor,
    entry: tl.tensor,
    live: tl.tensor,
    pictures: tl.tensor,
    data: tl.tensor,
    coefficients: tl.tensor,
    DECODE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Go through the symbols of lanes' blocks, and to `DECODE`, store those of the box, dequantised.

    Returns the bit and place in the MCU after them, the block and DC values by then, and whether a code was bad.
    Unless decoding, the block and DC values count from zero.
    """
    picture = pictures + tl.load(lane + PICTURE, mask=live, other=0).to(tl.int64) * PICTURE_COLUMNS
    quantizers = data + tl.load(picture + FIRST_WORD)
    tables = (quantizers + QUANTIZER_WORDS).to(tl.pointer_type(tl.uint16))
    words = quantizers + tl.load(lane + WORD, mask=live, other=0)
    stop, limit = tl.load(lane + STOP, mask=live, other=0), tl.load(lane + LIMIT, mask=live, other=0)
    schedule, phases = load_int(picture + SCHEDULE), load_int(picture + MCU_BLOCKS)
    last_pair = load_int(picture + LAST_PAIR)
    bit, phase = entry >> 4, entry & 15
    k = tl.zeros_like(bit)
    block, dc0, dc1, dc2, is_bad = k, k, k, k, k != 0
    live &= bit < stop
    if DECODE:
        block, end = tl.load(lane + BLOCK), tl.load(lane + END_BLOCK)
        dc0, dc1, dc2 = tl.load(lane + DC), tl.load(lane + DC + 1), tl.load(lane + DC + 2)
        live &= block < end
        # Blocks are counted from the box's corner: `above` in its earlier rows, and `across` in this one.
        row_blocks, width = load_int(picture + GRID_COLUMNS) * phases, load_int(picture + BOX_COLUMNS) * phases
        left, area = load_int(picture + BOX_LEFT) * phases, load_int(picture + BOX_ROWS) * width
        above, across = (block // row_blocks - load_int(picture + BOX_TOP)) * width, block % row_blocks - left
        right = row_blocks - left
        blocks = coefficients + tl.load(picture + FIRST_BLOCK) * 64
    else:
        # A flat area repeats a few bits, in which a wrong guess never falls into step. So its lanes settle one after
        # another, and they take it in long strides.
        blank_code, blank_bits = load_int(picture + BLANK_CODE), load_int(picture + BLANK_BITS)
        blank_blocks = load_int(picture + BLANK_BLOCKS)
        blank_phase, blank_stop, unused = blank_blocks % phases, stop - blank_bits, (32 - blank_bits).to(tl.uint32)
    # Each thread reads its own cache line, so it keeps its bits in registers and loads a word only when it needs one.
    # That word is not used until a symbol later, which hides its latency.
    high, low = _big_endian(_word(words, bit, limit, live, k)), _big_endian(_word(words, bit + 32, limit, live, k))
    ahead = _word(words, bit + 64, limit, live, k)
    while tl.max(live.to(tl.int32)) > 0:
        for _ in range(_SYMBOLS_PER_VOTE):
            shift = (bit & 31).to(tl.uint32)
            window = high << shift | low >> 1 >> 31 - shift  # A shift by 32 is undefined.
            component, is_dc = schedule >> 2 * phase & 3, k == 0
            table = tables + (2 * tl.minimum(component, last_pair) + (k != 0)) * TABLE_SIZE
            reads = live
            if not DECODE:
                is_blank = (
                    live & (k | phase == 0) & ((window >> unused).to(tl.int32) == blank_code) & (bit <= blank_stop)
                )
                reads ^= is_blank
            # The other lanes get an action of 0, which changes nothing.
            action = tl.load(table + (window >> 32 - LOOKAHEAD), mask=reads, other=0).to(tl.int32)
            rest = (window << LOOKAHEAD >> 32 - _REST).to(tl.int32) << (action >> LINK_BITS_SHIFT & 7) >> _REST
            link = table + (2 * (action >> LINK_OFFSET_SHIFT) + rest + _SECOND_LEVEL)
            action = tl.load(link, mask=reads & (action & 31 == 0), other=action).to(tl.int32)
            used, ones = action & 31, (1 << (action >> SIZE_SHIFT & 15)) - 1
            value = (window >> 1).to(tl.int32) >> 31 - used & ones
            value = tl.where(2 * value > ones, value, value - ones)
            dc = tl.where(component == 0, dc0, tl.where(component == 1, dc1, dc2)) + value
            dc0 = tl.where(is_dc & (component == 0), dc, dc0)
            dc1 = tl.where(is_dc & (component == 1), dc, dc1)
            dc2 = tl.where(is_dc & (component == 2), dc, dc2)
            k += action >> STEP_SHIFT
            ends = k >= 64
            if DECODE:
                value = tl.where(is_dc, dc, value)
                kept = live & (value != 0) & (above.to(tl.uint32) < area) & (across.to(tl.uint32) < width)
                quantizer = tl.load(quantizers + (component * 64 + tl.minimum(k, 64) - 1), mask=kept, other=0)
                place = (above + across) * 64 + (quantizer & 63)
                tl.store(blocks + place, (value * (quantizer >> 8)).to(tl.int16), mask=kept)
                is_bad |= action == INVALID
                across += ends
                above = tl.where(across == right, above + width, above)
                across = tl.where(across == right, -left, across)
            else:
                used = tl.where(is_blank, blank_bits, used)
                block, phase = tl.where(is_blank, block + blank_blocks, block), tl.where(is_blank, blank_phase, phase)
            k, block, phase = tl.where(ends, 0, k), block + ends, phase + ends
            phase = tl.where(phase == phases, 0, phase)
            bit += used
            spent = bit & 31 < used
            high, low = tl.where(spent, low, high), tl.where(spent, _big_endian(ahead), low)
            ahead = _word(words, bit + 64, limit, spent, ahead)
            live &= (k != 0) | ((bit < stop) & (block < end) if DECODE else bit < stop)
    return bit, phase, block, dc0, dc1, dc2, is_bad


@jit
def _settle(lane: tl.tensor, exists: tl.tensor, pictures: tl.tensor, data: tl.tensor, LANES: tl.constexpr) -> None:
    """Walk the lanes whose entry has changed and tell their successors. Each round settles at least one lane."""
    stop = tl.load(lane + STOP, mask=exists, other=0)
    leads = exists & (stop <= tl.load(lane + LIMIT, mask=exists, other=0))
    entry, walked = tl.load(lane + ENTRY, mask=leads, other=0), tl.load(lane + WALKED, mask=leads, other=0)
    rounds = 0
    while (tl.max((entry != walked).to(tl.int32)) > 0) & (rounds < LANES):
        stale = entry != walked
        bit, phase, blocks, dc0, dc1, dc2, _ = _walk(lane, entry, stale, pictures, data, data, False)
        successor = lane + LANE_COLUMNS
        tl.store(successor + ENTRY, (bit - stop) * 16 + phase, mask=stale)
        tl.store(successor + BLOCK, blocks, mask=stale)
        tl.store(successor + DC, dc0, mask=stale)
        tl.store(successor + DC + 1, dc1, mask=stale)
        tl.store(successor + DC + 2, dc2, mask=stale)
        tl.store(lane + WALKED, entry, mask=stale)
        tl.debug_barrier()
        # The first lane may or may not see what another program wrote. Either is a guess that `finish` checks.
        entry, walked = tl.load(lane + ENTRY, mask=leads, other=0), entry
        rounds += 1


@jit
def _own_lanes(lanes: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    return lanes + (tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)) * LANE_COLUMNS


@jit
def search(lanes: tl.tensor, pictures: tl.tensor, data: tl.tensor, LANES: tl.constexpr) -> None:
    """Settle each group of lanes apart. A second launch carries the results over the groups' edges."""
    _settle(_own_lanes(lanes, LANES), tl.full([LANES], True, tl.int1), pictures, data, LANES)


@jit
def finish(lanes: tl.tensor, pictures: tl.tensor, data: tl.tensor, LANES: tl.constexpr) -> None:
    """For one picture, in order: settle what `search` left, and add up each lane's block number and DC values."""
    picture, offsets = pictures + tl.program_id(0).to(tl.int64) * PICTURE_COLUMNS, tl.arange(0, LANES)
    group, count = lanes + tl.load(picture + FIRST_LANE) * LANE_COLUMNS, load_int(picture + GUESSED_LANES)
    done = 0
    while done < count:
        exists = done + offsets < count
        lane = group + offsets * LANE_COLUMNS
        _settle(lane, exists, pictures, data, LANES)
        head = offsets - tl.load(lane + PREDECESSORS, mask=exists, other=0)
        for column in tl.static_range(BLOCK, DC + 3):
            own = tl.load(lane + column, mask=exists, other=0)
            total = tl.cumsum(own, 0)
            carried = tl.load(group - LANE_COLUMNS + column, mask=done > 0, other=0)
            before = tl.where(head >= 0, tl.gather(total - own, tl.maximum(head, 0), 0), -carried)
            tl.store(lane + column, total - before, mask=exists)
        tl.debug_barrier()
        group, done = group + LANES * LANE_COLUMNS, done + LANES


@jit
def decode(
    lanes: tl.tensor,
    pictures: tl.tensor,
    data: tl.tensor,
    coefficients: tl.tensor,
    verdicts: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    """Store the boxes' coefficients among zeros. Lanes outside a box are walked too, to find damage."""
    lane = _own_lanes(lanes, LANES)
    live = tl.load(lane + BLOCK) < tl.load(lane + END_BLOCK)
    bit, _, _, _, _, _, is_bad = _walk(lane, tl.load(lane + ENTRY), live, pictures, data, coefficients, True)
    damaged = is_bad | (live & (bit > tl.load(lane + LIMIT)))
    tl.atomic_max(verdicts + tl.load(lane + PICTURE), tl.where(is_bad, BAD_CODE, ENDS_EARLY), damaged, "relaxed")
