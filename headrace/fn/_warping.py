"""Operators that move pixels along curves."""

from headrace import types
from headrace.fn._staged import coordinate_op
from headrace.kernels.language import tl

_WAVE = 0.049087  # radians a pixel


@coordinate_op(interp_type=types.INTERP_NN, fill_value=0.0)
def water(
    x: tl.tensor,
    y: tl.tensor,
    ampl_x: float = 10.0,
    ampl_y: float = 10.0,
    freq_x: float = _WAVE,
    freq_y: float = _WAVE,
    phase_x: float = 0.0,
    phase_y: float = 0.0,
) -> tuple[tl.tensor, tl.tensor]:
    """Make the image look as if it were under water. As in DALI, it reads half a pixel up and to the left.

    >>> wavy = fn.water(images, ampl_x=4.0)
    """
    x, y = x - 0.5, y - 0.5
    return x + ampl_x * tl.sin(freq_x * y + phase_x), y + ampl_y * tl.cos(freq_y * x + phase_y)
