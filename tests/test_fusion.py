import numpy as np
import pytest

from headrace import types
from headrace.kernels import gpu
from headrace.kernels.language import tl
from headrace.kernels.stage import Stage
from headrace.pipeline import executor, primitives
from headrace.pipeline.evaluation import plan_batch
from headrace.pipeline.graph import DataNode, Operator
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.pipeline import scheduler_of
from headrace.pipeline.plan import Compute, Decode
from headrace.pipeline.sources import Cursor, Selection
from headrace.pipeline.tensors import TensorListCPU
from tests.support import INTERPRETED, as_bytes, assert_close, build, encode, picture, run, samples


@pytest.fixture
def plans(monkeypatch):
    made, make = [], executor.plan_for
    monkeypatch.setattr(executor, "plan_for", lambda *given: made.append(make(*given)) or made[-1])
    return made


def steps(plan, kind):
    return [step for step in plan.steps if isinstance(step, kind)]


def recipe(fn, x, device):
    images = fn.resize(fn.decoders.image(x, device=device), resize_shorter=fn.random.uniform(range=(50, 90)))
    images = fn.flip(fn.crop(images, crop=(40, 40), crop_pos_x=fn.random.uniform(range=(0, 1))), vertical=1)
    images = fn.crop_mirror_normalize(images, crop=(32, 30), mirror=fn.random.coin_flip(), mean=(1, 2, 3), std=50)
    return fn.cast(images, dtype=types.FLOAT16)


def test_the_whole_recipe_is_one_kernel_and_one_phase(plans, jpegs, decoder_device):
    fused, apart = (run(lambda fn, _, x: recipe(fn, x, decoder_device), as_bytes(jpegs), fuse=f) for f in (True, False))
    assert [len(steps(plan, Compute)) for plan in plans] == [1, 5]
    assert_close(fused, apart)


@pytest.mark.gpu
def test_one_launch_for_each_batch_and_one_compile_for_all(monkeypatch, jpegs):
    launched, launch = [], gpu.launch
    monkeypatch.setattr(gpu, "launch", lambda program, *rest: launched.append(program) or launch(program, *rest))
    batches = [as_bytes(jpegs[:4]), as_bytes([encode(picture(70, 60), orientation=6)]), as_bytes(jpegs[7:])]
    pipe = build(lambda fn, _: recipe(fn, fn.external_source(batches), "mixed"))
    assert [len(pipe.run()[0]) for _ in batches] == [4, 1, 3]
    assert (len(launched), len(set(launched))) == (3, 1)


def test_only_the_window_that_reaches_the_outputs_is_decoded(plans):
    def graph(fn, _, x):
        images = fn.decoders.image(x)
        halved = fn.resize(fn.resize(images, size=(100, 100)), size=(100, 100))
        return fn.crop(halved, crop=(10, 10)), fn.crop(images, crop=(20, 20), crop_pos_y=0.25)

    run(graph, as_bytes([encode(picture(200, 200))]))
    (decode,) = steps(plans[0], Decode)
    assert decode.regions.sizes.tolist() == [(111 - 45) * (111 - 87) * 3]  # both windows, and the filters' margins
    assert len(steps(plans[0], Compute)) == 3  # Two interpolations stay two kernels.


def test_a_decoder_writes_straight_into_an_output(plans, jpegs):
    run(lambda fn, _, x: fn.decoders.image_crop(x, crop=(20, 20)), as_bytes(jpegs))
    assert not steps(plans[0], Compute)


def random_operator(random, fn, x):
    """Each keeps the layout HWC, and at least one pixel."""
    flag, place = fn.random.coin_flip(), fn.random.uniform(range=(0, 1))
    size = random.integers(6, 30, 2).tolist()
    window = {"crop": size, "crop_pos_x": place, "out_of_bounds_policy": str(random.choice(["pad", "trim_to_shape"]))}
    dtype = types.DALIDataType(int(random.choice([types.UINT8, types.INT16, types.FLOAT, types.FLOAT16])))
    match random.integers(6):
        case 0:
            return fn.flip(x, horizontal=flag, vertical=int(random.integers(2)))
        case 1:
            return fn.crop(x, fill_values=(9, 50, 200), **window)
        case 2:
            return fn.cast(x, dtype=dtype)
        case 3:
            return fn.crop_mirror_normalize(
                x, mirror=flag, mean=(5, 9, 2), std=2, dtype=dtype, output_layout="", **window
            )
        case 4:
            return fn.random_resized_crop(x, size=size)
    return fn.resize(x, size=size, interp_type=int(random.choice([0, 1, 2])), antialias=not INTERPRETED)


@pytest.mark.parametrize("seed", range(25))
def test_fusion_never_changes_a_result(device, decoder_device, seed):
    files = [encode(picture(31, 44, seed=seed), orientation=seed % 9), encode(picture(40, 23), "PNG")]

    def graph(fn, types, x, device=decoder_device):
        decoder = "triton" if device == "mixed" and not INTERPRETED else None  # nvJPEG's pixels are not the CPU's.
        random, nodes = np.random.default_rng(seed), [fn.decoders.image(x, device=device, decoder=decoder)]
        for _ in range(random.integers(2, 7)):
            nodes.append(random_operator(random, fn, nodes[-1]))
        layout = "".join(random.permutation(list("HWC")))
        return fn.crop_mirror_normalize(nodes[-1], output_layout=layout), nodes[random.integers(len(nodes))]

    # On the GPU, the CPU's results are the reference.
    reference = build(lambda *given: graph(*given, "cpu"), as_bytes(files), fuse=False)
    for got, wanted in zip(build(graph, as_bytes(files)).run(), reference.run()):
        assert_close(samples(got), samples(wanted), 1)


def test_an_argument_that_depends_on_pixels_ends_a_phase(plans, device):
    def graph(fn, types, x):
        corner = fn.crop(x, crop=(1, 1), crop_pos_x=0, crop_pos_y=0, dtype=types.FLOAT)
        return fn.crop_mirror_normalize(x, mean=corner, output_layout="HWC"), corner.cpu()

    images = [picture(5, 6), picture(7, 4, seed=1)]
    assert_close(run(graph, images, device=device), [image.astype(np.float32) - image[0, 0] for image in images])
    assert [len(steps(plan, Compute)) for plan in plans] == [1, 1]


def test_an_earlier_phases_result_serves_readers_from_before_and_after_it(device):
    def graph(fn, types, x):
        mean = fn.resize(x, size=1, dtype=types.FLOAT, antialias=False)
        before = fn.cast(mean, dtype=types.FLOAT64)
        return fn.crop_mirror_normalize(x, mean=mean), before, fn.flip(mean), mean

    outputs = build(graph, [np.full((3, 3, 1), 7, np.uint8)], device=device).run()
    assert [set(batch.at(0).ravel()) for batch in outputs] == [{0}, {7}, {7}, {7}]


def test_a_subset_planned_again_gets_the_same_samples(database, decoder_device):
    def graph(fn, _):
        return recipe(fn, fn.readers.caffe(path=database, random_shuffle=True)[0], decoder_device)

    scheduler = scheduler_of(build(graph))
    engine = executor.Executor(2, scheduler.device)
    selection = Selection.at(Cursor(count=8), 4, scheduler.readers, {})

    def results(selection):
        (batch,) = engine.start(plan_batch(scheduler.graph, selection, engine, True, Ledger()), Ledger()).result()
        if batch.on_gpu:
            batch.ready.synchronize()
        return samples(TensorListCPU(batch))

    whole = results(selection)
    assert_close(results(selection.subset(np.array([3, 1]))), [whole[3], whole[1]])


@pytest.mark.parametrize(
    ("graph", "planned"),
    [
        (lambda fn, x, n: (fn.normalize(fn.flip(x) * [1, 2, 3]), fn.reshape(x, shape=[-1]), x, n, 5), 3),
        (lambda fn, x, n: (fn.flip(x, horizontal=n),), 6),
        (lambda fn, x, n: (x * n,), 6),
        (lambda fn, x, n: (x + fn.random.uniform(seed=1, range=(0, 1e-9)),), 6),
        (lambda fn, x, n: (fn.normalize(x, batch=True),), 6),
    ],
)
def test_a_plan_is_used_again_only_if_it_follows_from_shapes(plans, device, graph, planned):
    widths = [5, 5, 5, 6, 5, 5]
    batches = [([picture(4, w, seed=i), picture(4, w, seed=i + 9)], np.int32([i % 2, i])) for i, w in enumerate(widths)]

    def outputs(batches):
        sources = lambda fn: fn.external_source(batches, num_outputs=2, layout=["HWC"])
        pipe = build(lambda fn, _: (lambda x, n: graph(fn, x.gpu() if device == "gpu" else x, n))(*sources(fn)))
        return [list(map(samples, results)) for results in [pipe.run() for _ in batches]]

    together = outputs(batches)
    assert min(len(plans), len(batches)) == planned
    for batch, results in zip(batches, together):
        for got, wanted in zip(results, outputs([batch])[0]):
            assert_close(got, wanted, 1e-6)


@Stage
def _blend(first, second, mask, amount):
    return tl.where(mask != 0, first * amount + second, -first)


@pytest.mark.parametrize(("shape", "layout"), [((), ""), ((7,), ""), ((5, 4, 2), "HWC"), ((2, 3, 9, 4, 5), "FDCHW")])
def test_a_stage_takes_several_inputs_of_any_type_and_rank(plans, device, shape, layout):
    def plan(call, first, second, mask):
        arguments = {"first": first, "second": second, "mask": mask, "amount": np.int16([2, -3])}
        return primitives.apply(_blend, types.FLOAT64, **arguments)

    def graph(fn, _, *nodes):
        return DataNode(Operator("blend", plan, device, tuple(x.gpu() if device == "gpu" else x for x in nodes)))

    random = np.random.default_rng(0)
    first, second = random.integers(-99, 99, (2, *shape), np.int16), random.random((2, *shape))
    mask = random.random((2, *shape)) < 0.7
    wanted = np.where(mask, first * np.reshape([2, -3], (2, *[1] * len(shape))) + second, -first)
    assert_close(run(graph, first, second, mask, layout=layout, device=device), wanted, 1e-12)
    assert len(steps(plans[0], Compute)) == 1
