"""Decodes many JPEGs in one call, without the GIL: by nvJPEG on a GPU, and by libjpeg-turbo on the CPU."""

import threading
import warnings
import weakref
from functools import cache

import numpy as np

from headrace.compiling import address_of, call_native, compiled
from headrace.readers import nvimgcodec_api as api
from headrace.types import CPU_ONLY_DEVICE_ID, Array

# Columns of a job: decode the region of the file at SOURCE, packed, to TARGET. Ends are exclusive.
SOURCE, LENGTH, HEIGHT, WIDTH, TOP, LEFT, BOTTOM, RIGHT, TARGET = range(9)

_FUNCTIONS = (
    "CodeStreamCreateFromHostMem",
    "CodeStreamGetSubCodeStream",
    "CodeStreamDestroy",
    "ImageCreate",
    "ImageDestroy",
    "DecoderDecode",
    "FutureGetProcessingStatus",
    "FutureDestroy",
)
_creating = threading.Lock()
_of_this_thread = threading.local()


def is_usable(device_id: int = CPU_ONLY_DEVICE_ID) -> bool:
    with _creating:
        return api.library() is not None and (device_id == CPU_ONLY_DEVICE_ID or _suits_the_driver())


def install_command(cuda: int) -> str:
    """For a major version of CUDA. It forces, since the build for another may have overwritten this one's files."""
    return f"pip install --force-reinstall 'nvidia-nvimgcodec-cu{cuda}[nvjpeg]>=0.9,<0.10'"


@cache
def _suits_the_driver() -> bool:
    """Built for a later CUDA than the driver's, it cannot use the GPU at all. torch and Triton still may."""
    library, driver = api.library(), api.driver_version() // 1000
    assert library is not None
    if library.cuda > driver:
        cause = f"nvImageCodec was built for CUDA {library.cuda} and the driver supports CUDA {driver}"
        warnings.warn(f"{cause}, so the CPU decodes. Run: {install_command(driver)}", stacklevel=1)
    return library.cuda <= driver


class _Decoder:
    """With one thread, the library starts none: all its CUDA calls come from ours, which spare a graph capture."""

    def __init__(self, device_id: int) -> None:
        backend = api.filled(api.BACKEND, kind=api.CPU_ONLY)
        backend["load"]["hint"], backend["load"]["policy"] = 1, api.FIXED_LOAD
        only = {"backend_count": 1, "backends": backend.ctypes.data} if device_id == CPU_ONLY_DEVICE_ID else {}
        execution, handle = api.filled(api.EXECUTION, threads=1, device_id=device_id, **only), np.zeros(1, np.int64)
        with _creating:
            library = api.library()
            assert library is not None
            library.call("DecoderCreate", library.instance, handle, execution, b":fancy_upsampling=1")
        weakref.finalize(self, library.call, "DecoderDestroy", int(handle[0])).atexit = False
        self.handles = library.instance, int(handle[0]), api.DECODE_PARAMETERS.ctypes.data
        self.functions = tuple(map(library.address, _FUNCTIONS))


@compiled
def _decode(
    functions: tuple[int, ...], handles: tuple[int, ...], jobs: Array, views: Array, images: Array, work: Array
) -> None:
    """`views` and `images` are addresses; a view of 0 is the whole picture.

    `work` starts as zeros; its last row ends as 1 for each decoded job.
    """
    open_stream, narrow, close_stream, open_image, close_image, decode, get_statuses, close_future = functions
    instance, decoder, parameters = handles
    files, streams, targets, taken = work[0], work[1], work[2], work[3]
    statuses, spare, decoded = work[4], work[5], work[6]
    count = 0
    for job in range(len(jobs)):
        file = address_of(files) + 8 * job
        if call_native(open_stream, (instance, file, jobs[job, SOURCE], jobs[job, LENGTH], 0)):
            continue
        streams[count] = 0 if views[job] else files[job]
        if views[job] and call_native(narrow, (files[job], address_of(streams) + 8 * count, views[job])):
            continue
        if call_native(open_image, (instance, address_of(targets) + 8 * count, images[job])):
            raise MemoryError("nvImageCodec could not describe an output image")
        taken[count] = job
        count += 1
    batch = decoder, address_of(streams), address_of(targets), count, parameters, address_of(spare)
    if count and not call_native(decode, batch):
        call_native(get_statuses, (spare[0], address_of(statuses), address_of(spare) + 8))  # This waits.
        call_native(close_future, (spare[0],))
    for index in range(count):
        decoded[taken[index]] = (statuses[index // 2] >> 32 * (index % 2)) & 0xFFFFFFFF == api.DECODED
        call_native(close_image, (targets[index],))
        if views[taken[index]]:
            call_native(close_stream, (streams[index],))
    for job in range(len(jobs)):
        if files[job]:
            call_native(close_stream, (files[job],))


def _addresses(structures: Array) -> Array:
    return structures.ctypes.data + structures.itemsize * np.arange(len(structures))


def decode(jobs: Array, channels: int, device_id: int = CPU_ONLY_DEVICE_ID, stream: int = 0) -> Array:
    """Run the jobs, and return which of them succeeded. On a GPU the work is ordered on `stream`."""
    decoders = vars(_of_this_thread)
    if (decoder := decoders.get(str(device_id))) is None:
        decoder = decoders[str(device_id)] = _Decoder(device_id)
    start, end = jobs[:, TOP : LEFT + 1], jobs[:, BOTTOM : RIGHT + 1]
    sizes = end - start
    views = api.VIEW.repeat(len(jobs))
    region = views["region"]
    region["ndim"], region["start"][:, :2], region["end"][:, :2] = 2, start, end
    whole = (sizes == jobs[:, HEIGHT : WIDTH + 1]).all(axis=1)

    gray = {"colour": api.GRAY, "format": api.INTERLEAVED_Y, "sampling": api.SAMPLING_GRAY}
    colours = gray if channels == 1 else {"colour": api.SRGB, "format": api.INTERLEAVED_RGB}
    kind = api.HOST_BUFFER if device_id == CPU_ONLY_DEVICE_ID else api.DEVICE_BUFFER
    images = api.filled(api.IMAGE, plane_count=1, buffer_kind=kind, stream=stream, **colours).repeat(len(jobs))
    plane = images["planes"][:, 0]
    images["buffer"], plane["height"], plane["width"] = jobs[:, TARGET], sizes[:, 0], sizes[:, 1]
    plane["row_stride"], plane["channels"] = sizes[:, 1] * channels, channels
    plane["sample_type"], plane["precision"] = api.UINT8, 8

    work = np.zeros((7, len(jobs) + 1), np.int64)
    _decode(decoder.functions, decoder.handles, jobs, np.where(whole, 0, _addresses(views)), _addresses(images), work)
    return work[-1, :-1] == 1
