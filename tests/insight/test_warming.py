"""After `warm_up`, a request finds its kernels compiled and its graph captured."""

import numpy as np
import pandas as pd
import pytest
from sklearn import compose, ensemble, pipeline, preprocessing

import gpurt
from gpurt.cli import demo_model
from gpurt.insight.warming import batch_sizes

from models import f32, graph, i64, session
from native import numbers, target, words
from processes import in_fresh_process

EMBED = graph(
    """g (int64[N, T] ids) => (float[N, T] y) <float[3] table = {1, 2, 3}, int64 first = {100}> {
        at = Sub(ids, first)
        y = Gather(table, at)
    }"""
)


def customers(rows):
    shop = np.random.default_rng(rows).choice([3, 40], rows)
    return numbers(rows, rows, 2).abs().add(1).assign(town=words(rows, rows, ["a", "b"]), shop=shop)


def strict_pipeline():
    """It refuses unknown categories, and numbers that are not positive."""
    power, hot = preprocessing.PowerTransformer("box-cox"), preprocessing.OneHotEncoder()
    columns = compose.make_column_transformer((power, ["x0", "x1"]), (hot, ["town", "shop"]))
    model = pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(3, random_state=0))
    return model.fit(x := customers(100), target(x, 2))


def demo_rows(rows):
    return {name: x[np.arange(rows) % len(x)] for name, x in demo_model.customers().items()}


def requests(device):
    """Of each size up to 20 rows, to a warm session and a warm predictor."""
    loaded, fast = (
        session(demo_model.build(), device),
        gpurt.Predictor(strict_pipeline(), device=device),
    )
    loaded.warm_up(20), fast.warm_up(20)
    for rows in 1, 3, 16, 20:
        feeds, x = demo_rows(rows), customers(rows)
        frame = pd.DataFrame({name: column.ravel() for name, column in feeds.items()})
        yield lambda feeds=feeds: loaded.run(None, feeds)
        yield lambda frame=frame: loaded.predict(frame)
        yield lambda x=x: fast.predict_proba(x)
    for _ in range(2):
        yield lambda: loaded.predict(frame.to_dict("records")[0])
        yield lambda: fast.predict(x.to_dict("records")[0])


def test_the_sizes_are_the_powers_of_two_and_the_largest():
    assert [*map(batch_sizes, (1, 2, 5, 8))] == [[1], [1, 2], [1, 2, 4, 5], [1, 2, 4, 8]]
    for wrong in 0, 1.5, None:
        with pytest.raises(gpurt.InputError, match="max_rows"):
            session(EMBED, "cpu").warm_up(wrong)


def test_no_loop_is_compiled_or_loaded_afterwards():
    def count():
        import gc

        from numba.core.dispatcher import Dispatcher

        def loops():
            return sum(len(x.overloads) for x in gc.get_objects() if isinstance(x, Dispatcher))

        calls, before = list(requests("cpu")), loops()
        for call in calls:
            call()
        assert loops() == before > 0

    in_fresh_process(count)


@pytest.mark.cuda
def test_every_request_is_replayed_from_the_first(measure):
    for call in requests("cuda"):
        with measure() as used:
            call()
        assert (used.graph_launches, used.mallocs) == (1, 0)


def test_a_network_is_given_feeds_where_made_up_ones_will_not_do(device):
    loaded, feeds = session(EMBED, device), {"ids": i64([[100, 102]])}
    with pytest.raises(gpurt.InputError, match="pass feeds="):
        loaded.warm_up()
    loaded.warm_up(4, feeds=feeds)
    np.testing.assert_array_equal(loaded.run(None, feeds)[0], f32([[1, 3]]))


@pytest.mark.cuda
def test_given_feeds_are_repeated_into_batches(measure):
    loaded = session(EMBED, "cuda")
    loaded.warm_up(4, feeds={"ids": [[100, 102]]})
    with measure() as used:
        loaded.run(None, {"ids": i64([[101, 100]] * 3)})
    assert (used.graph_launches, used.launches) == (1, 0)
