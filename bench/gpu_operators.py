"""The cases of `bench.operators` on inputs that are on the GPU already, beside torchvision and Kornia.

Each peer gets the whole batch as NCHW, in the type that it works on: uint8 for torchvision and float32 for Kornia.
"""

import contextlib
import importlib
import tempfile
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch

from bench.cases import Kit
from bench.cells import CASES, Setting, encoded, inputs, pipeline
from bench.gpu_support import PLACE, Measurements, Scale, host_seconds, synchronize
from bench.support import photos

Peer = Callable[[Any, torch.Tensor], Any]  # It takes the library, and a batch.


def _scaled(x: torch.Tensor, share: float) -> list[int]:
    return [round(share * extent) for extent in x.shape[2:]]


def _matrix(x: torch.Tensor) -> torch.Tensor:
    return x.new_tensor([[0.9, 0.2, -3.0], [-0.1, 1.1, 2.0]]).expand(len(x), 2, 3)


_STATISTICS, _JITTER = ([9.0, 8.0, 7.0], [5.0, 6.0, 7.0]), (0.4, 0.4, 0.2, 0.1)
# torchvision's random transforms draw once for the whole batch, which flatters them.
_TORCHVISION: dict[str, Peer] = {
    "resize": lambda v2, x: v2.functional.resize(x, _scaled(x, 0.7)),
    "random_resized_crop": lambda v2, x: v2.RandomResizedCrop(_scaled(x, 0.5))(x),
    "crop": lambda v2, x: v2.functional.center_crop(x, _scaled(x, 0.5)).contiguous(),
    "crop_mirror_normalize": lambda v2, x: v2.functional.normalize(x.flip(3).float(), *_STATISTICS, inplace=True),
    "flip": lambda v2, x: v2.functional.horizontal_flip(x),
    "rotate": lambda v2, x: v2.functional.rotate(x, 30, v2.InterpolationMode.BILINEAR, expand=True),
    "warp_affine": lambda v2, x: v2.functional.affine(x, 9, [3, 2], 1.0, [3, 0], v2.InterpolationMode.BILINEAR),
    "gaussian_blur": lambda v2, x: v2.functional.gaussian_blur(x, [11, 11], [1.5, 1.5]),
    "brightness": lambda v2, x: v2.functional.adjust_brightness(x, 1.2),
    "contrast": lambda v2, x: v2.functional.adjust_contrast(x, 1.3),
    "hue": lambda v2, x: v2.functional.adjust_hue(x, 20 / 360),
    "saturation": lambda v2, x: v2.functional.adjust_saturation(x, 1.4),
    "color_space_conversion to grey": lambda v2, x: v2.functional.rgb_to_grayscale(x),
    "equalize": lambda v2, x: v2.functional.equalize(x),
    "noise.gaussian, random": lambda v2, x: v2.functional.gaussian_noise(x, sigma=10 / 255),
    "color_jitter, random": lambda v2, x: v2.ColorJitter(*_JITTER)(x),
    "random_erasing": lambda v2, x: v2.RandomErasing(p=1)(x),
}
_KORNIA: dict[str, Peer] = {
    "resize": lambda k, x: k.geometry.resize(x, tuple(_scaled(x, 0.7)), antialias=True),
    "random_resized_crop": lambda k, x: k.augmentation.RandomResizedCrop(tuple(_scaled(x, 0.5)))(x),
    "crop": lambda k, x: k.augmentation.CenterCrop(tuple(_scaled(x, 0.5)))(x).contiguous(),
    "crop_mirror_normalize": lambda k, x: k.enhance.normalize(k.geometry.hflip(x), *map(x.new_tensor, _STATISTICS)),
    "flip": lambda k, x: k.geometry.hflip(x),
    "rotate": lambda k, x: k.geometry.rotate(x, x.new_full([len(x)], 30)),
    "warp_affine": lambda k, x: k.geometry.warp_affine(x, _matrix(x), x.shape[2:]),
    "gaussian_blur": lambda k, x: k.filters.gaussian_blur2d(x, (11, 11), (1.5, 1.5)),
    "brightness": lambda k, x: k.enhance.adjust_brightness_accumulative(x, 1.2),
    "contrast": lambda k, x: k.enhance.adjust_contrast(x, 1.3),
    "hue": lambda k, x: k.enhance.adjust_hue(x, 0.35),
    "saturation": lambda k, x: k.enhance.adjust_saturation_with_gray_subtraction(x, 1.4),
    "color_space_conversion to grey": lambda k, x: k.color.rgb_to_grayscale(x),
    "color_space_conversion to YCbCr": lambda k, x: k.color.rgb_to_ycbcr(x),
    "equalize": lambda k, x: k.enhance.equalize(x),
    "noise.gaussian, random": lambda k, x: k.augmentation.RandomGaussianNoise(std=10 / 255, p=1)(x),
    "noise.salt_and_pepper, random": lambda k, x: k.augmentation.RandomSaltAndPepperNoise(p=1)(x),
    "color_jitter, random": lambda k, x: k.augmentation.ColorJitter(*_JITTER)(x),
    "random_erasing": lambda k, x: k.augmentation.RandomErasing()(x),
}


def _resident(case: Callable[[Kit], Any], tensors: dict[str, torch.Tensor]) -> Callable[[Kit], Any]:
    """Its inputs need no upload. An external source copies them on the device, which counts against headrace."""

    @wraps(case)
    def graph(kit: Kit) -> Any:
        kit.decoder = "mixed"
        for name, tensor in tensors.items():
            layout = "HWC"[: tensor.ndim - 1]
            setattr(kit, name, kit.fn.external_source([tensor], cycle=True, device="gpu", layout=layout))
        return case(kit)

    return graph


def _rate(work: Callable[[], Any], scale: Scale) -> dict[str, float]:
    for _ in range(3 if scale.seconds else 0):
        work()
    synchronize()
    return {"images_per_second": scale.images[0] / host_seconds(work, scale.seconds)}


def _by_headrace(name: str, data: dict[str, Any], tensors: dict[str, torch.Tensor], scale: Scale) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # Some cases write there.
        pipe = pipeline("headrace", _resident(CASES[name], tensors), data, scale.threads)
        with contextlib.closing(pipe):
            return _rate(pipe.run, scale)


def _by_peer(module: str, peer: Peer, batch: torch.Tensor, scale: Scale) -> dict[str, float]:
    return _rate(partial(peer, importlib.import_module(module), batch), scale)


def measurements(scale: Scale) -> Measurements:
    """Those that have peers come first, in case time runs out."""
    setting = Setting(scale.images[0], scale.images[1:], scale.threads)
    data = inputs(encoded(photos(scale.folder), setting), setting)
    tensors = {name: torch.from_numpy(data[name]).to(PLACE) for name in ("images", "floats", "masks")}
    planar = tensors["images"].permute(0, 3, 1, 2).contiguous()
    peers = [
        ("torchvision", "torchvision.transforms.v2", _TORCHVISION, planar),
        ("Kornia", "kornia", _KORNIA, planar / 255),
    ]
    for name in dict.fromkeys([*_KORNIA, *CASES]):
        yield f"{name}, headrace", partial(_by_headrace, name, data, tensors, scale)
        for label, module, cases, batch in peers:
            if name in cases:
                yield f"{name}, {label}", partial(_by_peer, module, cases[name], batch, scale)
