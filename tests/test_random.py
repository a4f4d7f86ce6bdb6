import numpy as np
import pytest
from scipy import stats

from headrace import types
from headrace.errors import ArgumentError
from tests.support import build, run


def draw(graph, count=4000, **settings):
    return np.array(run(lambda fn, _: graph(fn.random), batch_size=count, **settings))


def test_uniform(device):
    numbers = draw(lambda random: random.uniform(range=(256, 480), device=device))
    assert (numbers.dtype, numbers.shape) == (np.float32, (4000,))
    assert numbers.min() >= 256 and numbers.max() < 480
    assert np.all(np.abs(np.histogram(numbers, 8, (256, 480))[0] - 500) < 80)
    assert abs(np.corrcoef(numbers[1:], numbers[:-1])[0, 1]) < 0.06


def test_uniform_integers_and_values():
    assert set(draw(lambda random: random.uniform(range=(-1, 2), dtype=types.INT32))) == {-1, 0, 1, 2}
    assert set(draw(lambda random: random.uniform(values=[3, 5.5, 9]))) == {3, 5.5, 9}
    assert set(draw(lambda random: random.uniform(range=(1, 1.0000001)))) == {1}


def test_normal_and_coin_flip():
    numbers = draw(lambda random: random.normal(mean=3, stddev=2, shape=(5, 2)))
    assert (numbers.dtype, numbers.shape) == (np.float32, (4000, 5, 2))
    assert (numbers.mean(), numbers.std(), (np.abs(numbers - 3) < 2).mean()) == pytest.approx((3, 2, 0.683), rel=0.02)
    flips = draw(lambda random: random.coin_flip(probability=0.2))
    assert flips.dtype == np.int32
    assert flips.mean() == pytest.approx(0.2, abs=0.025)


def test_arguments_and_shapes_may_differ_by_sample():
    def graph(fn, _, like, ranges, shapes):
        return fn.random.uniform(like, range=ranges), fn.random.coin_flip(shape=shapes, dtype=types.BOOL)

    like = [np.zeros((2, 30)), np.zeros((0, 4)), np.zeros((5, 1))]
    numbers, flips = build(graph, like, np.float32([[0, 1], [1, 2], [7, 8]]), np.int32([[3], [0], [1]])).run()
    assert (numbers.shape(), flips.shape()) == ([(2, 30), (0, 4), (5, 1)], [(3,), (0,), (1,)])
    assert (set(np.floor(numbers.at(0)).ravel()), set(np.floor(numbers.at(2)).ravel())) == ({0}, {7})


@pytest.mark.parametrize("with_reader", [False, True])
def test_draws_follow_the_seed_and_the_place_alone(database, with_reader):
    def draws(batch_size, **settings):
        def graph(fn, _):
            return fn.random.uniform(), *(fn.readers.caffe(path=database) if with_reader else ())

        pipe = build(graph, batch_size=batch_size, **settings)
        return np.concatenate([pipe.run()[0].as_array() for _ in range(24 // batch_size)]).tolist()

    assert draws(3) == draws(8, num_threads=1, prefetch_queue_depth=4) != draws(3, seed=2)
    assert len(set(draws(3))) == 24  # A record that comes again gets fresh draws.
    assert draws(3, seed=None) != draws(3, seed=None)


def test_an_operators_own_seed_fixes_its_stream():
    def graph(fn, _):
        return [fn.random.uniform(seed=seed) for seed in (7, 7, None, None)]

    first, second = ([batch.as_array().tolist() for batch in build(graph, seed=seed).run()] for seed in (1, 2))
    assert first[0] == first[1] == second[0]
    assert first[2] != first[3] != second[3]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda random: random.uniform(range=(2, 2)), "must go from low to high"),
        (lambda random: random.uniform(range=(0, 1), values=[1]), "cannot both"),
        (lambda random: random.uniform(values=[]), "values has 0 values"),
        (lambda random: random.normal(stddev=-1), "negative"),
        (lambda random: random.normal(shape=[-1]), "negative"),
    ],
)
def test_wrong_arguments_are_named(graph, message):
    with pytest.raises(ArgumentError, match=message):
        draw(graph, 2)


@pytest.mark.parametrize(("alpha", "beta"), [(0.2, 0.2), (1, 1), (0.7, 3), (40, 9), (1e6, 2e6)])
def test_beta_follows_its_distribution(alpha, beta):
    drawn = run(lambda fn, types: fn.random.beta(alpha=alpha, beta=beta, shape=5000, dtype=types.FLOAT64))
    assert stats.kstest(np.concatenate(drawn), stats.beta(alpha, beta).cdf).pvalue > 1e-3


def test_beta_with_tiny_parameters_gives_either_end():
    drawn = np.concatenate(run(lambda fn, _: fn.random.beta(alpha=1e-30, beta=3e-30, shape=1000)))
    assert set(drawn.tolist()) == {0, 1} and abs(drawn.mean() - 0.25) < 0.03


def test_choice_follows_each_samples_probabilities():
    chances = [np.float32([0, 0.2, 0.8, 0]), np.float32([1]), np.float32([0.5, 0, 0.5])]
    options = [np.arange(len(own)) + 10 for own in chances]
    drawn = run(lambda fn, _, a, p: fn.random.choice(a, p=p, shape=4000), options, chances)
    for picks, own in zip(drawn, chances):
        shares = np.bincount(picks - 10, minlength=len(own)) / 4000
        assert np.abs(shares - own).max() < 0.03 and not shares[own == 0].any()


def test_choice_picks_numbers_or_whole_rows():
    numbers = np.concatenate(run(lambda fn, _: fn.random.choice(3, shape=1000)))
    assert numbers.dtype == np.int32 and np.abs(np.bincount(numbers) / 4000 - 1 / 3).max() < 0.03
    rows = run(lambda fn, _: fn.random.choice(np.uint8([[1, 2], [3, 4]]), shape=(5, 6)))[0]
    assert rows.shape == (5, 6, 2) and set(map(tuple, rows.reshape(-1, 2).tolist())) == {(1, 2), (3, 4)}


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda random: random.choice(2.0), "choice: a single number .* must be an integer"),
        (lambda random: random.choice(0), "choice: there are 0 values"),
        (lambda random: random.choice(3, p=[0.5, 0.5]), "choice: p has 2 values, and there are 3"),
        (lambda random: random.choice(2, p=[1.5, -0.5]), "choice: p must be probabilities"),
        (lambda random: random.beta(alpha=0), "beta: alpha=0.0 and beta=1.0 must be positive"),
    ],
)
def test_choice_and_beta_refuse_bad_arguments(draw, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda fn, _: draw(fn.random))
