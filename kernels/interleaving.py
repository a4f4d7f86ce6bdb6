"""Stores pixels whose channels are interleaved, so that neighbouring threads write neighbouring memory.

A thread computes whole pixels. If it stored them itself, each channel's store would touch all of a warp's sectors and
fill none, so the block first exchanges its values through shared memory.
"""

from headrace.kernels.language import jit, tl


@jit
def store_run(
    out: tl.tensor,
    offset: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Store the first `count` of a block's pixels from element `offset` on. `channels` is a tuple of blocks."""
    even = tl.join(channels[0], channels[2 % CHANNELS])
    odd = tl.join(channels[1], channels[3 % CHANNELS])
    padded, at = tl.reshape(tl.join(even, odd), [4 * BLOCK]), tl.arange(0, 4 * BLOCK)
    inside = at < CHANNELS * BLOCK
    values = tl.gather(padded, tl.where(inside, at + at // CHANNELS * (4 - CHANNELS), 0), 0)
    if (count >= BLOCK) & (offset % 4 == 0):  # Triton widens a store only if it can prove both.
        tl.store(out + (offset >> 2) * 4 + at, values, mask=inside)
    else:
        tl.store(out + offset + at, values, mask=inside & (at < tl.minimum(count, BLOCK) * CHANNELS))
