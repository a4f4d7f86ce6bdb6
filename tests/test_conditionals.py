import functools
import os
from types import SimpleNamespace

import numpy as np
import pytest

from headrace import extend, fn, math, types
from headrace.errors import ArgumentError, DataError
from headrace.kernels import cpu, guards, table
from headrace.kernels.expression import argument, float32, int1, where
from headrace.kernels.trace import Trace
from headrace.pipeline import conditionals, do_not_convert
from tests.support import as_bytes, assert_close, build, picture, pillow, samples

IMAGES = [picture(12 + index, 20 - index, seed=index) for index in range(6)]
MIXED, NONE, ALL = ([np.int32(flag) for flag in flags] for flags in ([0, 1, 2, 0, 1, 1], [0] * 6, [1] * 6))


def conditional(graph, *batches, **settings):
    return build(lambda *given: conditionals.defined(functools.partial(graph, *given)), *batches, **settings)


def first_output(pipe):
    return samples(pipe.run()[0])


def brighter(x):
    return fn.cast(x * 1.3 + 4, dtype=types.UINT8)


ARMS = {
    "stages": (brighter, lambda x: x, 1),
    "stages in both": (lambda x: math.sqrt(x), lambda x: x * 0.5, 1),
    "a flip": (lambda x: fn.flip(x), lambda x: x, 1),
    "windows and stages": (lambda x: fn.crop(brighter(fn.flip(x)), crop=(5, 6)), lambda x: fn.flip(x, vertical=1), 1),
    "padding": (lambda x: fn.crop(x, crop=(16, 16), out_of_bounds_policy="pad", fill_values=7), brighter, 1),
    "two resizes": (lambda x: fn.resize(x, size=9), lambda x: fn.resize(fn.flip(x), size=(7, 30)), 1),
    "a warp": (lambda x: fn.rotate(x, angle=20, fill_value=3), brighter, 1),
    "a resize in one": (lambda x: fn.resize(x, size=9), lambda x: x, 1),
    "an image and its mirror": (lambda x: x // 2 + fn.flip(x) // 2, lambda x: fn.cast(x, dtype=types.INT32), 1),
    "other channels": (lambda x: x[:, :, :1] * 1.0, lambda x: fn.flip(x) * 0.5, 1),
    "a blur, then a warp": (lambda x: fn.rotate(fn.gaussian_blur(x, sigma=1.0), angle=9), brighter, None),
    "a blur": (lambda x: fn.gaussian_blur(x, sigma=1.0), lambda x: x, None),
    "statistics": (lambda x: fn.normalize(x, axes=(0, 1)), lambda x: x * 1.0, None),
    "a function": (lambda x: fn.python_function(x.cpu(), function=np.negative), lambda x: x, None),
}


@pytest.mark.parametrize("name", ARMS)
def test_each_sample_gets_its_own_branch(name, device):
    then, otherwise, kernels = ARMS[name]

    def graph(fn, _, x, flag):
        if flag:  # noqa: SIM108
            x = then(x)
        else:
            x = otherwise(x)
        return x * 2.0

    settings = {"layout": "HWC", "device": device}
    plain = build(lambda fn, _, x: [otherwise(x) * 2.0, then(x) * 2.0], IMAGES, **settings).run()
    plain = [samples(batch) for batch in plain]
    for flags, fuse in [(MIXED, True), *([(NONE, True), (ALL, True), (MIXED, False)] if device == "cpu" else [])]:
        pipe = conditional(graph, IMAGES, flags, fuse=fuse, **settings)
        assert_close(first_output(pipe), [plain[bool(flag)][place] for place, flag in enumerate(flags)], 1e-4)
        if kernels and fuse and flags is MIXED:
            assert pipe.explain().startswith(f"{kernels} kernel")


@pytest.mark.parametrize("last", [IMAGES[5], IMAGES[0]], ids=["all sizes match", "one that is not joined differs"])
def test_a_branch_that_joins_two_images_stays_in_one_kernel(last, device):
    def graph(fn, _, x, y, flag):
        y = y.gpu() if device == "gpu" else y
        if flag == 0:
            x = fn.cast(x * 0.5 + y * 0.5, dtype=types.UINT8)
        elif flag == 2:
            x = x ^ y
        return x + 1.0

    others = [image[::-1].copy() for image in [*IMAGES[:5], last]]
    pipe = conditional(graph, IMAGES, others, MIXED, layout="HWC", device=device)
    arms = [lambda x, y: (np.int32(x) + y + 1) // 2, lambda x, y: x, np.bitwise_xor]
    wanted = [np.float32(arms[flag](x, y)) + 1 for x, y, flag in zip(IMAGES, others, MIXED)]
    assert_close(first_output(pipe), wanted)
    assert pipe.explain().startswith("1 kernel")


def test_a_choice_between_two_nodes_is_one_kernel_that_decodes_only_what_it_takes(jpegs, decoder_device):
    def graph(fn, _, first, second, flag):
        small = fn.resize(fn.decoders.image(first, device=decoder_device), size=(9, 7))
        whole = fn.decoders.image(second, device=decoder_device)
        return (small if flag else whole) + 1.0

    files, flags = as_bytes(jpegs[:4]), np.int32([0, 1, 1, 0])
    pipe = conditional(graph, files, files[::-1], flags)
    plain = [first_output(build(functools.partial(graph, flag=flag), files, files[::-1])) for flag in (0, 1)]
    assert_close(first_output(pipe), [plain[flag][place] for place, flag in enumerate(flags)], 1e-4)
    assert pipe.explain().startswith("1 kernel")


def test_a_long_row_of_branches_does_not_double_the_kernel_each_time():
    def graph(fn, _, x, flag):
        for step in range(12):
            if flag == step % 3:
                x = x ^ fn.flip(x, vertical=step % 2)
        return x

    pipe, wanted = conditional(graph, IMAGES, MIXED, layout="HWC"), list(IMAGES)
    for step, place in np.ndindex(12, 6):
        if MIXED[place] == step % 3:
            wanted[place] = wanted[place] ^ wanted[place][:: -1 if step % 2 else 1, ::-1]
    assert_close(first_output(pipe), wanted)
    assert 1 < int(pipe.explain().split()[0]) <= 6


@pytest.fixture
def launches(monkeypatch):
    """The program and the table of each CPU kernel that runs."""
    found, run = [], cpu.run
    monkeypatch.setattr(cpu, "run", lambda *given: found.append(given[:2]) or run(*given))
    return found


def grey(x):
    x = fn.color_space_conversion(x, image_type=types.RGB, output_type=types.GRAY)
    return fn.color_space_conversion(x, image_type=types.GRAY, output_type=types.RGB)


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_of_colour_branches_reads_its_input_once_or_twice(order, launches):
    def graph(fn, _, x, flag):
        for step in range(5):
            if flag == step % 3:
                x = grey(x) if step == 2 else fn.hue(x, hue=20)
        return x[:, :, ::order]

    got = first_output(conditional(graph, IMAGES, MIXED, layout="HWC"))
    assert len(launches[0][0].reads) <= (2 if order == 1 else 3)
    plain = [first_output(build(functools.partial(graph, flag=flag), IMAGES, layout="HWC")) for flag in range(3)]
    assert_close(got, [plain[flag][place] for place, flag in enumerate(MIXED)])


def test_a_stage_on_very_many_paths_is_joined_once():
    def graph(fn, _, x, flag):
        if flag:
            for _ in range(50):
                x = x | x
            x = x ^ np.uint8(1)
        return x

    got = first_output(conditional(graph, IMAGES, MIXED))
    assert_close(got, [x ^ bool(flag) for x, flag in zip(IMAGES, MIXED)])


def test_a_branchs_scalar_is_read_only_for_its_own_samples(launches):
    """A worker's scratch memory holds no other sample's."""
    graph = lambda fn, _, x, flag: fn.reductions.max(x) if flag else np.uint8(7)
    got = conditional(graph, IMAGES, MIXED).run()[0].as_array()
    assert got.tolist() == [x.max() if flag else 7 for x, flag in zip(IMAGES, MIXED)]
    program, rows = launches[-1]
    is_read = np.array([rows[:, column + table.X_AXIS + table.HIGH] >= 0 for column, _ in program.reads])
    assert is_read.sum(axis=0).tolist() == [1] * 6


def test_the_side_that_is_not_read_stays_inside_scratch_memory(monkeypatch):
    """Its row of float64 is twice as long as the rows of float32 that the memory is cut into."""
    run_planes, found = cpu._run_planes, []
    monkeypatch.setattr(cpu, "_run_planes", lambda *given: found.append(given) or run_planes(*given))
    graph = lambda fn, _, x, y, flag: x if flag else y
    x, y = [np.ones((cpu.LANES, 1024))], [np.zeros((cpu.LANES, 1024))]
    assert_close(first_output(conditional(graph, x, y, ALL[:1])), x)
    *_, words, _, bands, _ = found[0]
    idle = words[cpu._FIRST_OUT + 2] - bands.ctypes.data
    assert 0 <= idle <= bands.nbytes - 8 * 1024


@pytest.mark.parametrize("then", [lambda x: fn.flip(brighter(x)), lambda x: fn.resize(x, size=9)])
def test_a_fused_branch_compiles_once_even_if_no_sample_takes_it(then):
    def graph(fn, _, x):
        if fn.external_source([MIXED, NONE, ALL]):
            x = then(x)
        return fn.crop_mirror_normalize(x, crop=(4, 4))

    pipe = conditional(lambda fn, _: graph(fn, _, fn.external_source(lambda: IMAGES, layout="HWC")), batch_size=6)
    cpu.compile_ahead.cache_clear()
    for _ in range(3):
        pipe.run()
    assert cpu.compile_ahead.cache_info().misses == 1


def test_a_kernel_jumps_over_the_side_that_is_not_taken():
    x, flag = argument("x", float32), argument("flag", int1)
    shared = x + 1
    heavy = functools.reduce(lambda value, _: value * value, range(30), shared)
    trace = Trace.of([where(flag, heavy, shared) - 2])
    found = [(len(section.guard), len(section.lines)) for section in guards.sections(*trace, ["x"])[1:]]
    assert found == [(0, 2), (1, 30), (0, 2)]


def helper(x, number):
    if number == 0:
        return x
    y = x + 1
    if number == 1:
        if fn.reductions.max(x) > 0:
            return y
        y = y + 1
    return y * 3


class Scaler:
    def __init__(self):
        self.__factor = 5

    def __call__(self, x, flag):
        return x * self.__factor if flag else x


class Twice(Scaler):
    def __call__(self, x, flag):
        return super().__call__(x, not flag) * 2


def statements(fn, _, x, number):
    state, items, pair = SimpleNamespace(x=x), {"x": x}, (x, 1)
    if number == 0:
        label = 10
    elif number == 1 and not x > 4:
        label, state.x, unused = 20, x * 2, "text"  # noqa: F841
    else:
        label, items["x"], pair = 30, x - 1, (x + 7, 2)
    for step in range(3):
        if step == 1:
            continue
        if number == step or x == 5:
            x = x + 100
    choose = lambda a, b: a if a > b else b
    return [x, label, state.x, items["x"], *pair, helper(x, number), Twice()(x, number), choose(x, number * 60)]


def test_statements_mean_for_each_sample_what_they_do_in_python(monkeypatch):
    numbers = [np.int32(number) for number in (3, 0, 4, 5, 2, 9)]
    got = [batch.as_array().tolist() for batch in conditional(statements, numbers, MIXED).run()]
    monkeypatch.setattr(fn.reductions, "max", lambda x: x)
    assert got == [list(column) for column in zip(*(statements(fn, None, *pair) for pair in zip(numbers, MIXED)))]


def changes_in_place(fn, _, x, number):
    views, rows, sizes, outputs = [x, 1], {"a": [x, 2], "b": [3, 4]}, [5, 6], []
    states, weights = [SimpleNamespace(x=x), SimpleNamespace(x=0)], np.array(2, np.int32)
    if number == 1:
        for place, name in enumerate(rows):
            views[place] += 10
            rows[name][place] = x * 3
        sizes[0] += 1
        weights += 5
        outputs += [x + 1]
    else:
        for place in range(2):
            states[place].x += 7
        if number == 2:
            sizes = [sizes[0] * 2, x]
        outputs += [0]
    return [*views, *rows["a"], *rows["b"], *sizes, *outputs, states[0].x, states[1].x, x * weights]


def test_what_a_branch_changes_in_place_reaches_only_its_own_samples():
    numbers = [np.int32(number) for number in (3, 0, 4, 5, 2, 9)]
    got = [batch.as_array().tolist() for batch in conditional(changes_in_place, numbers, MIXED).run()]
    wanted = (changes_in_place(fn, None, *pair) for pair in zip(numbers, MIXED))
    assert got == [list(column) for column in zip(*wanted)]


def test_and_takes_numbers_of_any_rank():
    graph = lambda fn, _, flag, label: (flag and label != 0) or label == 7
    got = conditional(graph, MIXED, np.int32([[0], [0], [3], [7], [1], [0]])).run()[0].as_array()
    assert got.tolist() == [False, False, True, True, True, False]


STEPS = [
    brighter,
    lambda x: fn.flip(x),
    lambda x: fn.crop(x, crop=(9, 11), out_of_bounds_policy="pad", fill_values=(1, 2, 3), crop_pos_x=0.2),
    lambda x: fn.resize(x, size=(13, 10)),
    lambda x: fn.rotate(x, angle=fn.random.uniform(range=(-40, 40), seed=1), fill_value=9),
    lambda x: fn.hue(x, hue=fn.random.uniform(range=(0, 90), seed=2)),
    lambda x: fn.gaussian_blur(x, sigma=0.7),
    lambda x: fn.cast(x - fn.reductions.mean(x, axes=(0, 1)) + 99, dtype=types.UINT8),
    lambda x: fn.noise.gaussian(x, stddev=9, seed=3),
    lambda x: fn.transpose(x, perm=(1, 0, 2), transpose_layout=False),
    lambda x: fn.cat(x, fn.flip(x), axis=0),
    lambda x: fn.equalize(x),
    lambda x: x[:, :, ::-1],
]


def random_program(random, depth):
    """Each item is a step, or a flag's number and two more programs."""
    return [
        (random.integers(3), random_program(random, depth - 1), random_program(random, depth - 1))
        if depth and random.random() < 0.5
        else STEPS[random.integers(len(STEPS))]
        for _ in range(random.integers(3) + (depth == 2))
    ]


def follow(program, x, flags):
    for item in program:
        x = item(x) if callable(item) else follow(item[1], x, flags) if flags[item[0]] else follow(item[2], x, flags)
    return x


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADRACE_TEST_SEEDS", 6))))
def test_random_programs_give_each_sample_its_own_path(seed, jpegs):
    random = np.random.default_rng(seed)
    program, flags = random_program(random, 2), np.int32(random.random((3, 4)) < random.random((3, 1)))
    files, end = as_bytes(jpegs[:4]), STEPS[seed % 5]
    graph = lambda fn, _, x, *nodes: end(follow(program, fn.decoders.image(x), nodes))
    for place, got in enumerate(first_output(conditional(graph, files, *flags))):
        wanted = first_output(build(lambda fn, _, x: graph(fn, _, x, *flags[:, place]), files))  # noqa: B023
        assert_close([got], [wanted[place]], 1)


def test_results_equal_dalis():
    dali = pytest.importorskip("nvidia.dali")
    import headrace

    def graph(fn):
        x, number = fn.external_source(lambda: IMAGES, layout="HWC"), fn.external_source(lambda: np.array(MIXED))
        if number == 1:
            x = fn.flip(x)
        elif number == 2 or not fn.reductions.mean(x) > 128:
            x = fn.crop(x, crop=(3, 4))
        return x

    made = (
        library.pipeline_def(enable_conditionals=True, batch_size=6, num_threads=1, device_id=None)(graph)(library.fn)
        for library in (headrace, dali)
    )
    assert_close(*map(first_output, made))


def test_a_branch_sees_only_its_own_samples(jpegs, decoder_device):
    files, seen = as_bytes([jpegs[0], b"not a picture", jpegs[2], jpegs[3]]), []

    def graph(fn, _, encoded, flag):
        if flag == 1:
            images = fn.decoders.image(encoded, device=decoder_device)
            fn.python_function(flag, function=seen.append, num_outputs=0)
        elif flag == 2:
            images = fn.decoders.image_crop(encoded, crop=(8, 8), crop_pos_x=0, crop_pos_y=0, device=decoder_device)
        else:
            images = np.zeros((2, 2, 3), np.uint8)
        return images

    got = first_output(conditional(graph, files, np.int32([1, 0, 2, 1])))
    assert_close(got, [pillow(jpegs[0]), np.zeros((2, 2, 3), np.uint8), pillow(jpegs[2])[:8, :8], pillow(jpegs[3])], 1)
    assert seen == [1, 1]
    conditional(graph, files, np.int32([0, 0, 2, 0])).run()
    assert seen == [1, 1]
    with pytest.raises(DataError, match="sample 1 of the batch") as caught:
        conditional(graph, files, np.int32([0, 1, 1, 0])).run()
    assert caught.value.sample == 1


def test_draws_do_not_depend_on_the_other_samples():
    def graph(fn, _, flag):
        return fn.random.uniform(seed=3) if flag else 0.0, fn.random.uniform(seed=3)

    inside, outside = (batch.as_array() for batch in conditional(graph, MIXED).run())
    np.testing.assert_array_equal(inside, outside * np.array(MIXED, bool))


def test_functions_for_other_uses_are_left_alone():
    @do_not_convert
    def plain(flag):
        return 1 if flag else 2

    def graph(fn, _, x, flag):
        @extend.pixel_op
        def shifted(value, amount=1):
            return value + 1 if amount else value

        with pytest.raises(TypeError, match="enable_conditionals"):
            plain(flag)
        return shifted(x)

    assert_close(first_output(conditional(graph, IMAGES, MIXED, layout="HWC")), [x + (x < 255) for x in IMAGES])


def one_branch(fn, _, x, flag):
    if flag:
        y = x
    return y


def array_in_place(fn, _, x, flag):
    weights = np.ones(3, np.float32)
    if flag:
        for place in range(2):
            weights[place] = 0
    return x * weights


def leak(fn, _, x, flag):
    made = []
    if flag:
        made.append(fn.flip(x))
    return fn.flip(made[0])


@pytest.mark.parametrize(
    ("graph", "error", "cause"),
    [
        (one_branch, TypeError, "set in only one branch"),
        (array_in_place, TypeError, "elements in place"),
        (leak, ArgumentError, "inside a branch"),
        (lambda fn, _, x, flag: x * 1.0 if flag else x, ArgumentError, "float32 with 3 axes and another uint8"),
        (lambda fn, _, x, flag: x if x else -x, ArgumentError, r"one number for each sample.*\(12, 20, 3\)"),
        (lambda fn, _, x, flag: fn.crop(x, crop=(14, 9)) if flag else x, ArgumentError, "sample 1 of the batch"),
    ],
)
def test_mistakes_are_named(graph, error, cause):
    with pytest.raises(error, match=cause):
        conditional(graph, IMAGES, MIXED).run()
