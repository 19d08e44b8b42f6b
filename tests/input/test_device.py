"""With a stand-in for a tensor on a GPU, which notes how much is brought over at once."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from cases import CASES, facts

import crcx
from crcx.losses import FalseNegativeRate


class OnDevice:
    device = SimpleNamespace(type="cuda")

    def __init__(self, values, moved, attached=True):
        self.values, self.moved, self.attached = values, moved, attached
        self.shape, self.ndim = values.shape, values.ndim

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return OnDevice(self.values[index], self.moved, self.attached)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def detach(self):
        return OnDevice(self.values, self.moved, False)

    def cpu(self):
        assert not self.attached
        self.moved.append(len(self))
        return self.values.copy()


@pytest.mark.parametrize("name", CASES)
def test_every_loss_and_call(small_chunks, name):
    data, moved, options = CASES[name].make(200), [], {"loss": CASES[name].loss, "alpha": 0.2}
    there, by = [OnDevice(part, moved) for part in data], np.arange(200) % 2
    cal = crcx.calibrate(*data, **options)
    assert crcx.calibrate(*there, **options) == cal
    assert facts(crcx.calibrate_batches([there], curve=False, **options)) == facts(cal)
    assert np.array_equal(cal.predict(there[0]), cal.predict(data[0]))
    np.testing.assert_array_equal(cal.evaluate(*there).losses, cal.evaluate(*data).losses)
    assert crcx.calibrate(*there, by=OnDevice(by, moved), **options) == crcx.calibrate(*data, by=by, **options)
    assert (
        crcx.validate(*there, splits=2, seed=0, **options).risk
        == crcx.validate(*data, splits=2, seed=0, **options).risk
    )
    assert cal.monitor().update(*there).evidence == cal.monitor().update(*data).evidence
    assert crcx.calibrate_online(*there, **options).update(*there).risk == pytest.approx(cal.empirical_risk)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_it_is_never_held_whole(per_class, lower_is_better):
    scores = np.broadcast_to(np.linspace(0, 1, 50_000, dtype=np.float32), (400, 2, 50_000))
    truth = np.broadcast_to((np.arange(50_000) % 1000 == 5) & ((scores[0, 0] < 0.5) == lower_is_better), scores.shape)
    call = crcx.calibrate_per_class if per_class else crcx.calibrate
    options = {"loss": FalseNegativeRate(lower_is_better=lower_is_better), "alpha": 0.1, "workers": 1}
    there = OnDevice(scores, []), OnDevice(truth, [])
    tracemalloc.start()
    result = call(*there, **options)
    result.evaluate(*there, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes / 4
    assert result == call(scores, truth, **options)


@pytest.mark.parametrize("name", ["quantile", "cutoff", "misses", "interval-scaled", "exceeds"])
def test_at_full_size_it_comes_in_chunks(name):
    data, moved = [np.concatenate([part] * 2000) for part in CASES[name].make(200)], []
    there = OnDevice(data[0], moved), OnDevice(data[1], moved)
    cal = crcx.calibrate(*there, loss=CASES[name].loss, alpha=0.2, curve=False)
    assert np.array_equal(cal.predict(there[0]), cal.predict(data[0]))
    assert cal.evaluate(*there).risk == pytest.approx(cal.empirical_risk)
    assert max(moved) <= 2**16


def test_decisions_classes_and_errors(small_chunks):
    p, y = CASES["quantile"].make(300)
    there, options = (OnDevice(p, []), OnDevice(y, [])), {"loss": "ordinal_divergence", "alpha": 0.1}
    assert crcx.calibrate_per_class(*there, **options) == crcx.calibrate_per_class(p, y, **options)
    assert crcx.calibrate_binary(there[0][:, 0], y == 0, recall=0.9) == crcx.calibrate_binary(
        p[:, 0], y == 0, recall=0.9
    )
    p[211, 1] = np.nan
    with pytest.raises(ValueError, match="scores, row 211"):
        crcx.calibrate(*there, **options)
    with pytest.raises(ValueError, match="its labels need"):
        crcx.calibrate(there[0], OnDevice(p[:, :4] > 0, []), loss="false_negative_rate", alpha=0.1)
