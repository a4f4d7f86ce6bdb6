"""Whole kernels, Python functions and readers of the user's own."""

import linecache

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from headrace import extend, fn, types
from headrace.errors import ArgumentError, DataError, FunctionError, HeadraceError
from headrace.plugin import pytorch
from tests.support import INTERPRETED, assert_close, assert_like_dali, build, labels_of, picture, run, samples

IMAGES = [picture(21, 30), picture(26, 17, seed=1)]
ALIKE = [picture(8, 9), picture(8, 9, seed=1)]


def _every(first, second, step):
    return first.ravel()[::step] + second.ravel()[::step]


def _lengths(shapes, _, step):
    return -(-shapes.prod(axis=1) // step)[:, None]


@triton.jit
def _thin(first, second, out, step=2, BLOCK: tl.constexpr = 512):
    sample, at = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live, place = at < tl.load(out.shapes + sample), at * tl.load(step + sample)
    total = tl.load(first.data + tl.load(first.offsets + sample) + place, mask=live)
    total += tl.load(second.data + tl.load(second.offsets + sample) + place, mask=live)
    tl.store(out.data + tl.load(out.offsets + sample) + at, total, mask=live)


thin = extend.kernel_op(_thin, inputs=2, shapes=_lengths, cpu=_every)


def test_a_kernel_over_a_ragged_batch(device):
    images, steps = [*IMAGES, np.zeros((0, 3, 3), np.uint8)], np.int64([1, 7, 2])
    results = run(lambda fn, _, x, step: thin(fn.flip(x), x, step=step), images, steps, device=device)
    assert_close(results, [_every(image[:, ::-1], image, step) for image, step in zip(images, steps)])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": _lengths}, "no CPU version"),
        ({"cpu": _every}, r"returned uint8 \(945,\), not uint8 \(21, 30, 3\), in sample 0"),
        ({"cpu": _every, "shapes": lambda s, _: s / 2}, "a row of integers"),
        ({"cpu": _every, "shapes": lambda s, _: -s}, "negative"),
        ({"cpu": _every, "shapes": lambda s, _: s * 10**4}, "over the limit"),
    ],
)
def test_errors_of_a_kernel(options, cause):
    with pytest.raises(ArgumentError, match=cause):
        run(lambda _, __, x: extend.kernel_op(_thin, inputs=2, **options)(x, x), IMAGES)


@pytest.mark.parametrize("how", [{}, {"batch_processing": True}, {"stacked": True}])
def test_a_torch_function(device, how):
    def function(first, second):
        if how.get("batch_processing"):
            return [a.float() + b for a, b in zip(first, second)], [a.transpose(0, 1) for a in first]
        return first.float() + second, first.transpose(-3, -2)

    def graph(fn, _, x):
        layouts = ["HWC", "WHC"]
        return pytorch.fn.torch_python_function(
            x, fn.flip(x), function=function, num_outputs=2, output_layouts=layouts, **how
        )

    images = ALIKE if "stacked" in how else IMAGES
    total, turned = build(graph, images, device=device).run()
    assert_close(samples(total), [np.float32(image) + image[:, ::-1] for image in images])
    assert_close(samples(turned), [image.transpose(1, 0, 2) for image in images])
    assert (total.layout(), turned.layout()) == ("HWC", "WHC")


@pytest.mark.parametrize("in_place", [False, True])
def test_a_functions_own_memory_is_handed_over_without_a_copy(device, in_place):
    addresses = []

    def function(batch):
        result = batch.add_(1) if in_place else batch + 1
        addresses.append(result.data_ptr())
        return result

    graph = lambda fn, _, x: (fn.torch_python_function(x, function=function, stacked=True), x)
    result, original = build(graph, ALIKE, device=device).run()
    assert [result.as_torch().data_ptr()] == addresses
    assert_close(samples(result), [image + 1 for image in ALIKE])
    assert_close(samples(original), ALIKE)


@pytest.mark.parametrize(
    "give", [lambda x: x, lambda x: x[:], torch.Tensor.detach, list, lambda x: torch.from_dlpack(x)]
)
def test_memory_that_a_function_uses_again_is_copied(device, give):
    kept = []

    def function(batch):
        kept[:] = kept or [torch.zeros_like(batch)]
        return give(kept[0].add_(1))

    graph = lambda fn, _: fn.torch_python_function(
        fn.cast(0, dtype=types.INT32, device=device), function=function, stacked=True
    )
    pipe = build(graph, batch_size=2)
    batches = [pipe.run() for _ in range(3)]
    assert [labels_of(batch) for batch in batches] == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("batch_processing", [False, True])
def test_dlpack_and_numpy_functions_are_dalis(batch_processing):
    def each(work):
        return lambda given: list(map(work, given)) if batch_processing else work(given)

    def graph(fn, _, x):
        by_dlpack = each(lambda capsule: torch.to_dlpack(torch.from_dlpack(capsule) // 2))
        x = fn.dl_tensor_python_function(x, function=by_dlpack, batch_processing=batch_processing)
        return fn.python_function(x, function=each(lambda image: image[::2] + 1), batch_processing=batch_processing)

    assert_like_dali(graph, IMAGES, layout="HWC")


@pytest.mark.parametrize(
    ("function", "kind", "cause"),
    [
        (lambda x: next(iter(())), FunctionError, "raised StopIteration.*in sample 0"),
        (lambda x: None, ArgumentError, "returned None"),
        (lambda x: (x, x), ArgumentError, "returned 2 results, and num_outputs is 1"),
        (lambda x: x if len(x) > 21 else x.float(), ArgumentError, "same type"),
    ],
)
def test_errors_of_a_function(function, kind, cause):
    with pytest.raises(kind, match=f"torch_python_function: .*{cause}"):
        run(lambda fn, _, x: fn.torch_python_function(x, function=function), IMAGES)


@extend.reader(layouts="HW")
class Squares:
    def __init__(self, count, broken=None):
        self.count, self.broken, self.buffer = count, broken, np.empty((2, 2), np.int64)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.buffer[:] = index**2 / (index != self.broken)
        return self.buffer, index


def test_a_reader_gets_shards_shuffling_and_epochs():
    seen = []
    for shard in range(2):
        pipe = build(
            lambda *_, s=shard: Squares(count=11, shard_id=s, num_shards=2, random_shuffle=True, name="Reader")
        )
        policy = pytorch.LastBatchPolicy.PARTIAL
        for (step,) in pytorch.DALIClassificationIterator(pipe, reader_name="Reader", last_batch_policy=policy):
            assert (step["data"] == step["label"][:, None] ** 2).all() and step["label"].dtype == torch.int32
            seen += step["label"].ravel().tolist()
    assert sorted(seen) == list(range(11)) != seen


def test_a_reader_of_encoded_pictures(jpegs):
    pictures = extend.reader(lambda: jpegs, num_outputs=1)
    assert [x.shape[0] for x in run(lambda fn, _: fn.decoders.image(pictures()))] == [61, 68, 75, 82]


def test_a_bad_record_is_named_and_the_reader_goes_on():
    pipe = build(lambda *_: Squares(count=8, broken=2))
    with pytest.raises(DataError, match=r"ZeroDivisionError.*in record 2 of Squares"):
        pipe.run()
    assert labels_of(pipe.run()) == [4, 5, 6, 7]
    with pytest.raises(DataError, match="no records"):
        build(lambda *_: Squares(count=0)).run()
    with pytest.raises(ArgumentError, match="count"):
        Squares()


@pytest.mark.skipif(INTERPRETED, reason="it makes its own processes")
class TestCheck:
    def test_a_stage_with_a_helper_from_a_notebook(self):
        cell = "@triton.jit\ndef wave(t):\n    return tl.sin(t)\n"
        cell += "op = extend.coordinate_op(lambda x, y, a: (x + a * wave(y), y))"
        file = "<cell 1>"
        linecache.cache[file] = (0, None, cell.splitlines(True), file)
        exec(compile(cell, file, "exec"), names := {"triton": triton, "tl": tl, "extend": extend, "__name__": "cell"})
        report = extend.check(names["op"], a=2.5)
        assert list(report.differences.values()) == [0, 0, 0]
        assert (report.kernels, report.spills) == (1, 0) and 8 < report.registers < 128

    def test_a_cpu_version_that_disagrees(self):
        wrong = extend.kernel_op(_thin, inputs=2, shapes=_lengths, cpu=lambda a, b, step: _every(a, a, step))
        with pytest.raises(HeadraceError, match=r"the CPU against the interpreter: .* of sample 0 differ"):
            extend.check(wrong)

    def test_a_kernel_that_does_not_compile(self):
        @extend.kernel_op
        def broken(source, out, BLOCK: tl.constexpr = 48):
            sample = tl.program_id(1)
            tl.store(out.data + sample + tl.arange(0, BLOCK), 0)

        with pytest.raises(ArgumentError, match=r"(?s)power of 2.*test_functions.py.*tl.store\(out.data \+ sample"):
            extend.check(broken)


@pytest.mark.gpu
def test_a_kernels_error_names_its_line():
    @extend.kernel_op(grid=lambda shapes: 1)
    def broken(source, out):
        tl.store(out.data, tl.load(source.dta))

    with pytest.raises(ArgumentError, match=r"(?s)broken: it cannot be compiled.*tl.load\(source.dta\)"):
        run(lambda _, __, x: broken(x), IMAGES, device="gpu")


def test_a_function_on_the_cpu_refuses_gpu_inputs():
    with pytest.raises(ArgumentError, match=r"call \.cpu\(\)"):
        fn.python_function(fn.external_source(device="gpu"), function=abs)
