"""`headrace doctor`: what this machine has, how to mend what it lacks, and a trial of each device."""

import io
import os
import platform
import shutil
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.features
import torch
from PIL import Image

from headrace import Pipeline, __version__, fn
from headrace.demo import drawn_pictures
from headrace.kernels.language import HAS_TRITON, INTERPRETED
from headrace.readers import nvimgcodec, nvimgcodec_api
from headrace.types import Array

_OLDEST_CUDA, _NEWEST_CUDA = 12, 13
_SIZE = 64


class Finding(NamedTuple):
    subject: str
    state: str
    remedy: str = ""  # empty if all is well
    is_fault: bool = True  # or else something that this machine can do without


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def _gpu_findings(driver: int) -> Iterator[Finding]:
    if torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            card = torch.cuda.get_device_properties(index)
            state = f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GiB"
            yield Finding(f"GPU {index}", state, "Triton needs sm_80 or later." * (card.major < 8), is_fault=False)
    elif driver and not torch.version.cuda:
        yield Finding(
            "GPU", "torch was built without CUDA", "Install a CUDA build: pip install --force-reinstall torch"
        )
    else:
        remedy = "If there is one, check nvidia-smi and CUDA_VISIBLE_DEVICES, and give a container --gpus all."
        yield Finding("GPU", "none found, so pipelines run on the CPU", remedy, is_fault=False)
    state = f"supports CUDA {driver // 1000}.{driver % 1000 // 10}" if driver else "none found"
    needed = max(int((torch.version.cuda or "0").partition(".")[0]), _OLDEST_CUDA)
    remedy = "For a GPU, install NVIDIA's driver 580 or later"
    remedy += f", or a build of torch for CUDA {driver // 1000}." if driver // 1000 >= _OLDEST_CUDA else "."
    yield Finding("Driver", state, remedy * (driver // 1000 < needed), is_fault=bool(driver))


def _triton_findings(needed: bool) -> Iterator[Finding]:
    yield Finding("Triton", _version("triton") or "not installed", "pip install triton" * (not HAS_TRITON), needed)
    chosen = os.environ.get("CC")
    compiler = shutil.which(chosen) if chosen else shutil.which("gcc") or shutil.which("clang")
    remedy = "Triton needs one to launch kernels: install gcc (apt install gcc), or set CC to a compiler."
    yield Finding("C compiler", compiler or f"{chosen or 'none'} not found", remedy * (not compiler), needed)
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # as Triton does, for Debian
    header = Path(sysconfig.get_paths(scheme)["include"], "Python.h")
    package = "python{}.{}-dev".format(*platform.python_version_tuple())
    remedy = f"Triton needs it to launch kernels: install Python's headers (apt install {package})."
    yield Finding(
        "Python.h", f"{header}{' is missing' * (not header.exists())}", remedy * (not header.exists()), needed
    )


def _decoder_findings(has_gpu: bool, driver: int) -> Iterator[Finding]:
    library = nvimgcodec_api.library()
    suited = _OLDEST_CUDA if driver // 1000 == _OLDEST_CUDA else _NEWEST_CUDA
    cuda = min(library.cuda, suited) if library else suited
    remedy = nvimgcodec.install_command(cuda)
    if library:
        state = f"{_version(f'nvidia-nvimgcodec-cu{library.cuda}')}, for CUDA {library.cuda}"
        yield Finding("nvImageCodec", state, remedy * (library.cuda > cuda), is_fault=has_gpu)
    else:
        yield Finding("nvImageCodec", "not usable, so the CPU decodes", remedy, is_fault=False)
    version = _version("nvidia-nvjpeg-cu12" if cuda == _OLDEST_CUDA else "nvidia-nvjpeg")
    yield Finding("nvJPEG", version or "not installed", remedy * (not version), is_fault=has_gpu)
    lacking = [name for name in ("jpg", "zlib", "webp", "libtiff", "jpg_2000") if not PIL.features.check(name)]
    state = _version("pillow") + f", without {', '.join(lacking)}" * bool(lacking)
    yield Finding("Pillow", state, "pip install --force-reinstall --only-binary :all: pillow" * bool(lacking), False)


def _trial(files: list[bytes], **decoder: str) -> Array:
    with Pipeline(len(files), prefetch_queue_depth=1) as pipe:
        images = fn.decoders.image_crop(fn.external_source([files]), crop=(2 * _SIZE, 2 * _SIZE), **decoder)  # type: ignore[arg-type]
        pipe.set_outputs(fn.crop_mirror_normalize(fn.resize(images, size=_SIZE), output_layout="HWC"))
    try:
        return pipe.run()[0].as_array()
    finally:
        pipe.close()


def _by_pillow(file: bytes) -> Array:
    picture = Image.open(io.BytesIO(file))
    left, top = (int((extent - 2 * _SIZE) / 2 + 0.5) for extent in picture.size)
    window = picture.crop((left, top, left + 2 * _SIZE, top + 2 * _SIZE))
    return np.asarray(window.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR))


def _trial_findings(has_gpu: bool) -> Iterator[Finding]:
    files = [data for _, data, _ in islice(drawn_pictures(), 2)]
    reference, against = np.stack(list(map(_by_pillow, files))), "Pillow's"
    decoders = ("nvimgcodec", "triton") if has_gpu else ()
    for subject, how in [
        ("CPU batch", {}),
        *((f"GPU batch, {d}", {"device": "mixed", "decoder": d}) for d in decoders),
    ]:
        remedy = "Mend any fault above. If there is none, report this with the whole output."
        try:
            batch = _trial(files, **how)
        except Exception as error:
            yield Finding(subject, f"{type(error).__name__}: {str(error)[:300]}", remedy)
            continue
        difference = np.abs(batch - reference).mean()
        yield Finding(subject, f"{difference:.2f} levels from {against}, on average", "" if difference < 1 else remedy)
        if not how:
            reference, against = batch, "the CPU's"
    if not has_gpu:
        yield Finding("GPU batch", "not run", "It needs a GPU and Triton.", is_fault=False)


def run() -> None:
    """Print the findings, and exit with 1 if any is a fault."""
    has_gpu = torch.cuda.is_available()
    runs_gpu_code = INTERPRETED or (has_gpu and HAS_TRITON and os.environ.get("HEADRACE_BACKEND") != "cpu")
    versions = ", ".join(f"{package} {_version(package)}" for package in ("torch", "numba"))
    print(f"headrace {__version__}, Python {platform.python_version()}, {versions}")
    driver = nvimgcodec_api.driver_version()
    groups = _gpu_findings(driver), _triton_findings(has_gpu), _decoder_findings(has_gpu, driver)
    faults = 0
    for group in (*groups, _trial_findings(runs_gpu_code)):
        for subject, state, remedy, is_fault in group:
            faults += bool(remedy) and is_fault
            print(f"{'ok' if not remedy else 'FAULT' if is_fault else 'note':6}{subject:23}{state}", flush=True)
            if remedy:
                print(f"{'':29}{remedy}")
    if faults:
        raise SystemExit(1)
