"""Seeded random programs end each step as on stock, whatever the steps before it did.

A program extends its graph, initialises, updates, saves, restores, and runs changing sets of fetches, in a
stock session and in one of Runnel's side by side. PROGRAMS sets how many run, and PROGRAM_SEED the
first one's seed.
"""

import os
import random

import pytest
import tensorflow.compat.v1 as tf

import program_parts
from program_sessions import DEVICE, Failure, open_stock, runnel_sessions
from program_values import disagreement

FIRST_SEED, COUNT = int(os.environ.get("PROGRAM_SEED", "0")), int(os.environ.get("PROGRAMS", "300"))
STEPS = 20
# With their weights. A stock master takes the longest.
WAYS = {"a local session": 3, "a Runnel master": 3, "a stock master": 1}
PARTS = {
    program_parts.add_product: 10,
    program_parts.add_seeded_op: 6,
    program_parts.add_iterator: 1,
    program_parts.add_long_sum: 1,
}


def weighted(dice, weights):
    return dice.choices(list(weights), list(weights.values()))[0]


class Program:
    def __init__(self, seed, openers, folder):
        self.dice, self.folder = random.Random(seed), folder
        way = weighted(self.dice, WAYS)
        self.openers, self.log = [open_stock, openers[way]], [f"program {seed}, on {way}"]
        self.parts, self.sessions = program_parts.Parts(self.dice), []
        # What is initialised, the last fetches, and the op that restores each saved variable.
        self.ready, self.fetched, self.restorers = set(), [], {}

    def run(self):
        actions = {
            self.fetch_again: 8,
            self.fetch: 8,
            self.update: 8,
            self.extend: 2,
            self.initialise_again: 2,
            self.save: 1,
            self.restore: 2,
            self.fetch_too_early: 0.5,
            self.reopen: 0.5,
        }
        with tf.Graph().as_default(), tf.device(DEVICE):
            self.path = tf.placeholder(tf.string, [])
            try:
                self.extend()
                self.extend()
                self.reopen()
                for _ in range(STEPS):
                    weighted(self.dice, actions)()
            finally:
                self.close()

    def step(self, label, values=(), targets=(), feeds=None, paths=None, fails=False):
        """Runs on both sides and compares. `paths` has what each side feeds as the checkpoint's."""
        self.log.append(label)
        draws = {key: draw for part in values for key, draw in part.feeds.items()} | (feeds or {})
        fed = {placeholder: draw() for placeholder, draw in draws.items()}
        fetches = [value.tensor for value in values]
        operands = [x for value in values for x in value.operands]
        stock_feeds, runnel_feeds = (fed | {self.path: str(path)} for path in paths) if paths else (fed, fed)
        # A session refuses to fetch what is fed.
        computed = [x for x in operands if x not in fed]
        expected = self.sessions[0].run(fetches + computed, list(targets), stock_feeds)
        actual = self.sessions[1].run(fetches, list(targets), runnel_feeds)
        assert isinstance(expected, Failure) == fails, f"the program is wrong: stock gives {expected}"
        if fails or isinstance(actual, Failure):
            assert isinstance(actual, Failure) and actual == expected, f"got {actual}, expected {expected}"
            return
        known = fed | dict(zip(computed, expected[len(values) :], strict=True))
        for value, ours, stocks in zip(values, actual, expected[: len(values)], strict=True):
            wrong = disagreement(ours, stocks, value.tolerance([known[x] for x in value.operands], stocks))
            assert not wrong, f"{value.label}: {wrong}"

    def close(self):
        while self.sessions:
            self.sessions.pop().close()

    def reopen(self):
        self.log.append("open a session")
        self.close()
        for open_session in self.openers:
            self.sessions.append(open_session(tf.get_default_graph()))
        self.ready = set()

    def extend(self):
        weighted(self.dice, PARTS)(self.parts)
        self.log.append(f"add {self.parts.values[-1].label}")

    def initialise(self, states):
        if states:
            labels = ", ".join(state.label for state in states)
            self.step(f"initialise {labels}", targets=[state.initializer for state in states])
            self.ready.update(states)

    def initialisable(self):
        return [*self.parts.variables, *self.parts.iterators]

    def prepare(self, needs):
        self.initialise([x for x in self.initialisable() if x in needs and x not in self.ready])

    def initialise_again(self):
        self.initialise([state for state in self.initialisable() if self.dice.random() < 0.5])

    def fetch(self):
        values = self.parts.values
        self.fetched = self.dice.sample(values, self.dice.randint(1, min(len(values), 3)))
        self.fetch_again()

    def fetch_again(self, change=None):
        """A change in the same step is to something that the fetches do not read, or they would race."""
        values = [value for value in self.fetched if not change or change.state not in value.needs]
        if not values and not change:
            return self.fetch()
        self.prepare(set().union(*(value.needs for value in values), [change.state] if change else []))
        label = "; ".join(part.label for part in [*values, change] if part)
        self.step(f"run {label}", values, [change.op] if change else [], change.feeds if change else None)

    def update(self):
        """Mostly of what was just read, since that is what a cache would hold."""
        states = [*self.parts.variables, *self.parts.tables]
        read = [state for state in states if any(state in value.needs for value in self.fetched)]
        if states:
            self.fetch_again(self.dice.choice(read or states).draw_change())

    def fetch_too_early(self):
        """Alone, and with no state of its own, so that the failure leaves nothing half done."""
        waiting = set(self.parts.variables) - self.ready
        for value in [x for x in self.parts.values if x.needs & waiting and not x.operands][:1]:
            self.step(f"run {value.label}, uninitialised", [value], fails=True)

    def checkpoints(self):
        return [self.folder / side for side in ("stock", "runnel")]

    def save(self):
        variables = self.parts.variables
        if not variables:
            return
        self.prepare(set(variables))
        names, whole = [f"v{index}" for index in range(len(variables))], [""] * len(variables)
        reads = [variable.read() for variable in variables]
        save = tf.raw_ops.SaveV2(prefix=self.path, tensor_names=names, shape_and_slices=whole, tensors=reads)
        self.step("save", targets=[save], paths=self.checkpoints())
        for variable, name in zip(variables, names, strict=True):
            if variable not in self.restorers:
                (value,) = tf.raw_ops.RestoreV2(
                    prefix=self.path, tensor_names=[name], shape_and_slices=[""], dtypes=[tf.float32]
                )
                self.restorers[variable] = variable.assign(value)

    def restore(self):
        """Each side reads its own checkpoint, or the other's."""
        if not self.restorers:
            return self.save()
        paths = self.dice.sample(self.checkpoints(), 2)
        self.step("restore", targets=self.restorers.values(), paths=paths)
        self.ready.update(self.restorers)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def openers(folder):
    with runnel_sessions(folder) as functions:
        yield functions


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + COUNT))
def test_each_step_ends_as_on_stock(openers, folder, seed):
    program = Program(seed, openers, folder)
    try:
        program.run()
    except AssertionError as error:
        error.add_note("\n".join(program.log))
        raise
