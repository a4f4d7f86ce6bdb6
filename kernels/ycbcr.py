"""The decoder's last step to YCbCr, in the range of any type."""

from typing import Any

from headrace.kernels.language import tl
from headrace.kernels.stage import Stage
from headrace.kernels.stages import luma


@Stage
def from_rgb(rgb: list[tl.tensor], middle: tl.tensor) -> list[tl.tensor]:
    """ITU-R BT.601. `middle` is the chroma of grey, and eight times the luma of black."""
    grey: Any = luma(rgb)  # type: ignore[arg-type]
    blue, red = rgb[2].to(tl.float32) - grey, rgb[0].to(tl.float32) - grey
    return [219 / 255 * grey + middle / 8, 112 / 255 / 0.886 * blue + middle, 112 / 255 / 0.701 * red + middle]
