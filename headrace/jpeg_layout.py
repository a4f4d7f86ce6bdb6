"""What the parts of the JPEG decoders agree on: verdicts, Huffman tables, and the rows for pictures and lanes."""

# Verdicts on a scan. A record is UNUSUAL if it may be sound, but its index is of no use. From SURPLUS on it is damaged.
UNKNOWN, SOUND, UNUSUAL, SURPLUS, ENDS_EARLY, BAD_CODE, BAD_RESTART = range(7)

# A Huffman table is uint16 actions, indexed by the next LOOKAHEAD bits, then second-level tables for the longer codes.
# An action is the bits to pass over, then the size of the value among them, then the step along the block. A link to a
# second level passes over no bits: it has the number of further bits to index by, then half that level's offset.
LOOKAHEAD = 10
TABLE_SIZE = (1 << LOOKAHEAD) + 512
SIZE_SHIFT, STEP_SHIFT = 6, 10
LINK_BITS_SHIFT, LINK_OFFSET_SHIFT = 5, 8
INVALID = 63 << STEP_SHIFT | 15 << SIZE_SHIFT | 16  # the action of bits that are no code

# A picture's data starts with a word for each component and zigzag place: the quantiser times 256, plus the place in
# the block, column first. Its Huffman tables follow, DC before AC, and then each lane's bytes, without stuffing.
QUANTIZER_WORDS = 3 * 64

# The int64 row of a picture starts as a kernel's row does, with the window's size and its offset in the output. The box
# is the MCUs that the window needs. Their blocks are kept in the file's order.
HEIGHT, WIDTH, OUT = range(3)
TOP, LEFT = 3, 4  # of the window, in pixels from the box's corner
BOX_TOP, BOX_LEFT, BOX_ROWS, BOX_COLUMNS, GRID_COLUMNS = range(5, 10)  # in MCUs
FIRST_BLOCK, FIRST_WORD, FIRST_LANE = range(10, 13)  # where its share of the blocks, the data and the lanes starts
GUESSED_LANES = 13  # how many lanes it has if their seek points must be found, or 0
MCU_BLOCKS, SCHEDULE = 14, 15  # the blocks in an MCU, and two bits for the component of each
LAST_PAIR = 16  # components from this one on share their Huffman tables
COLOURS = 17
GREY, YCBCR, RGB, YCBCR_9 = range(4)  # The last is converted as libjpeg 9 does it.
BLANK_CODE, BLANK_BITS, BLANK_BLOCKS = 18, 19, 20  # up to 32 bits of whole blocks that a flat area's MCUs start with
LANE_BYTES = 21  # of each guessed lane, a multiple of 4
PLANES = 22  # for each of three components, its first block in an MCU, then these columns for y, then for x
SPAN, RATIO, IS_SMOOTH, LAST = range(4)  # blocks in an MCU, pixels per sample, and the box's last sample
SIDE, AXIS_COLUMNS = 4, 5  # samples in a block: 8, or 16 where the CPU stretches it
PLANE_COLUMNS = 1 + 2 * AXIS_COLUMNS
PICTURE_COLUMNS = PLANES + 3 * PLANE_COLUMNS

# A lane is the blocks that start in a stretch of the coded data. Its row is int32, and counts bits from its own WORD.
PICTURE, WORD = range(2)
STOP, LIMIT = 2, 3  # It starts no block at or after STOP, and data ends at LIMIT. It has a successor if STOP <= LIMIT.
END_BLOCK = 4
ENTRY = 5  # its first block's bit times 16, plus that block's place in the MCU
BLOCK, DC = 6, 7  # that block's number in the picture, and three DC values; while guessed, what its predecessor adds
WALKED = 10  # the ENTRY that its successor's columns follow from, or -1
PREDECESSORS = 11  # the lanes back to one whose seek point the host knew
LANE_COLUMNS = 12

# Diagonals alternate in direction. A place is 8 times the column, plus the row.
ZIGZAG = sorted(range(64), key=lambda at: (sum(divmod(at, 8)), divmod(at, 8)[sum(divmod(at, 8)) % 2]))

# The CPU decodes SLOTS lanes at once, a CHUNK of blocks at a time. Its tokens are 16-bit [zigzag place][slot][block],
# so that a vector holds one place of many blocks. A token is an action, and PASSED further on, its symbol's last bits.
SLOTS, CHUNK = 4, 32
PASSED = 128 * SLOTS * CHUNK + 1024
INVERSE_DCT, SMOOTH_ROWS, SMOOTH_PAIRS, TO_RGB, TO_RGB_9, TO_GREY, INTERLEAVE, COPY = range(8)  # its loops
PLAIN_INVERSE_DCT = 8  # for progressive pictures, whose values are [zigzag place][block]
