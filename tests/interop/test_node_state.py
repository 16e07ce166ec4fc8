"""What a node remembers between calls lasts as long as on stock. test_programs.py draws more cases."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from cluster import device
from op_cases import sample
from scenarios import Scenarios

scenario = Scenarios()


def draw():
    return tf.random.uniform([2], seed=1)


def with_other_fetches(tensor):
    one, two = tf.constant(1), tf.constant(2)
    return [[tensor], [tensor, one], [tensor, two], [tensor]]


@scenario()
def calls_of_a_function():
    function = tf.function(draw, autograph=False)
    return with_other_fetches(function() + 2 * function())


@scenario()
def a_loop():
    return with_other_fetches(
        tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, x + draw()), (0, draw()))[1]
    )


@scenario()
def a_reduction_of_a_dataset():
    draws = tf.data.Dataset.range(3).map(lambda _: draw())
    return with_other_fetches(draws.reduce(tf.zeros(2), lambda total, x: total + x * draw()))


@pytest.mark.parametrize("name", scenario.builders)
def test_streams_are_stocks(either_master, name):
    scenario.compare(either_master, name)


def test_a_call_that_is_not_inlined_starts_again_for_other_fetches_as_on_stock(cluster):
    results = []
    for job in ("worker", "chief"):
        with tf.Graph().as_default(), tf.device(device(job)), cluster.session() as session:
            drawn = tf.function(draw, autograph=False, experimental_attributes={"_noinline": True})()
            results.append([session.run(fetches)[0] for fetches in with_other_fetches(drawn)])
    np.testing.assert_array_equal(*results)


def test_first_n_counts_for_the_session(either_master):
    message = f"through {either_master.target}"
    with tf.Graph().as_default(), tf.device(device("worker")):
        steps = with_other_fetches(tf.Print(0, [], message, first_n=2))
        for printed in (2, 4):
            with either_master.session() as session:
                for fetches in steps:
                    session.run(fetches)
            assert either_master.log("worker").count(message) == printed


def test_deterministic_pooling_keeps_the_cuts_that_it_chose(either_master):
    with tf.Graph().as_default(), tf.device(device("worker")), either_master.session() as session:
        pool = tf.nn.fractional_max_pool(sample((1, 90, 2, 1)), [1, 1.5, 1, 1], deterministic=True)
        assert len({tuple(session.run(fetches)[0]) for fetches in with_other_fetches(pool[1])}) == 1
