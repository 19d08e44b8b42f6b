"""What sources and rows promise to the layers above them."""

import numpy as np
import pytest
from cases import CASES

from crcx import losses
from crcx._solver.budget import Summary
from crcx._solver.engine import Engine, Wrapper, engine_of
from crcx._solver.solver import Window
from crcx._solver.sources import MemorySource, split


def rows_for(name, chosen=slice(None)):
    scores, labels = CASES[name].make()
    return engine_of(CASES[name].loss).read(scores[chosen], labels[chosen])


def seen(tally):
    return Summary(*tally.summary()), tally.above, tally.events, tally.locate(5)


@pytest.mark.parametrize("name", ["hull", "quantile", "misses"])
def test_a_group_honours_its_window_and_can_be_folded_again(small_chunks, name):
    groups = np.arange(150) % 2
    sources = split(MemorySource(rows_for(name)._replace(groups=groups)), [Window(), Window()])
    for window in (Window(), Window(0.2, 0.7), Window()):
        assert seen(sources[1].fold(window)) == seen(MemorySource(rows_for(name, groups == 1)).fold(window))


def test_selected_rows_keep_their_weights_and_their_steps(small_chunks):
    weights, chosen = np.linspace(0, 1, 150), np.arange(149, 0, -3)
    selected = rows_for("misses")._replace(weights=weights).select(np.arange(150)).select(chosen)
    expected = rows_for("misses", chosen)._replace(weights=weights[chosen])
    assert seen(MemorySource(selected).fold(Window())) == seen(MemorySource(expected).fold(Window()))
    np.testing.assert_equal(selected.steps().parts(), expected.steps().parts())


def test_a_wrapper_forwards_every_hook():
    hooks = {name for base in Engine.__mro__[:-2] for name in vars(base) if not name.startswith("_")}
    inner = engine_of(losses.FalseNegativeRate())
    assert hooks - {*vars(Wrapper), *vars(Wrapper(None, inner))} == {"words", "fixed_shape", "settled", "for_classes"}
