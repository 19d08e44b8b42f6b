"""CPU tensors that say that they are on a GPU, and so take the device's path. Where there is one, it is used too."""

from functools import partial

import numpy as np
import pytest
from cases import CASES, curve_facts

import crcx
from crcx.losses import FalseNegativeRate, FalsePositiveRate, Miscoverage

torch = pytest.importorskip("torch")
TYPES = [torch.float32, torch.float16, torch.bfloat16]
BROUGHT = []  # the bytes of each copy to the host


class Remote(torch.Tensor):
    def __dlpack_device__(self):
        return 2, 0

    def cpu(self):
        BROUGHT.append(self.numel() * self.element_size())
        return self.as_subclass(torch.Tensor).clone()

    def numpy(self, **options):
        raise TypeError("can't convert a device's tensor to numpy")

    __array__ = tolist = numpy


@pytest.fixture(params=["remote", *["cuda"] * torch.cuda.is_available()])
def there(request):
    BROUGHT.clear()
    return lambda *parts: [own.cuda() if request.param == "cuda" else own.as_subclass(Remote) for own in parts]


def masks(dtype, shape=(300, 3, 20, 21)):
    rng = np.random.default_rng(0)
    truth = rng.random(shape) < rng.uniform(-0.02, 0.3, (shape[0],) + (1,) * (len(shape) - 1))
    return torch.tensor(rng.normal(2 * truth)).to(dtype), torch.tensor(truth)


def classes(dtype, *shape):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=shape)
    return torch.tensor(rng.normal(2 * np.stack([labels == k for k in range(4)], 1))).to(dtype), torch.tensor(labels)


def check(there, call, scores, labels, **options):
    remote = there(scores, labels)
    for how in ({"curve": False}, {"curve": False, "delta": 0.2}, {"curve": True}):
        cal, expected = call(*remote, **options, **how), call(scores, labels, **options, **how)
        assert (cal, str(cal)) == (expected, str(expected))
    if call is crcx.calibrate:
        assert curve_facts(cal.curve) == curve_facts(expected.curve)
    seen = crcx.Accumulator(per_class=call is not crcx.calibrate, curve=True, **options)
    for rows in (slice(70), slice(70, 71), slice(71, None)):
        seen.update(*(own[rows] for own in remote))
    assert seen.compute() == expected
    assert np.array_equal(cal.predict(remote[0]), cal.predict(scores))
    ours, theirs = cal.evaluate(*remote), cal.evaluate(scores, labels)
    np.testing.assert_equal((ours.losses, ours.sizes, str(ours)), (theirs.losses, theirs.sizes, str(theirs)))
    rows = {"by": np.arange(len(scores)) // 2 % 2, "clusters": np.arange(len(scores)) // 2}
    grouped = call(*remote, **options, **rows)
    assert grouped == call(scores, labels, **options, **rows)
    assert grouped.evaluate(*remote, **rows).risk == grouped.evaluate(scores, labels, **rows).risk


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("call", [crcx.calibrate, crcx.calibrate_per_class])
@pytest.mark.parametrize("kind", [FalseNegativeRate, FalsePositiveRate])
@pytest.mark.parametrize("options", [{}, {"pooled": 30}, {"empty": "zero"}, {"lower_is_better": True}, {"ignore": 255}])
def test_rates_have_the_hosts_bits(there, dtype, call, kind, options):
    scores, labels = masks(dtype, (300, 3, 8, 9))
    if "ignore" in options:
        labels = torch.where(torch.arange(9) < 2, 255, labels.byte())
    scores = -scores if "lower_is_better" in options else scores
    check(there, call, scores, labels, loss=kind(**options), alpha=0.2)


@pytest.mark.parametrize(
    "form",
    [
        torch.Tensor.float,
        torch.Tensor.long,
        lambda own: own.byte() * 255,
        torch.Tensor.bfloat16,
        lambda own: own.to(torch.uint16),
        lambda own: own.to(torch.uint32),
    ],
)
def test_labels_of_any_type_and_infinite_scores(there, form):
    scores, labels = masks(torch.float32)
    scores[::7, 0, :2], scores[::9, 1, 0] = np.inf, -np.inf
    check(there, crcx.calibrate, scores.requires_grad_(), form(labels), loss="false_negative_rate", alpha=0.2)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("call", [crcx.calibrate, crcx.calibrate_per_class])
@pytest.mark.parametrize("shape", [(900,), (300, 6, 7), (300, 2, 3, 4)])
@pytest.mark.parametrize(
    "options", [{}, {"ignore": 255}, {"lower_is_better": True}, {"classes": [1, 2, 3, 4], "ignore": 0}]
)
def test_miscoverage_has_the_hosts_bits(there, dtype, call, shape, options):
    scores, labels = classes(dtype, *shape)
    labels += "classes" in options
    if "ignore" in options:
        labels.view(-1)[::5] = options["ignore"]
    scores = -scores if "lower_is_better" in options else scores
    check(there, call, scores, labels.byte(), loss=Miscoverage(**options), alpha=0.2)


@pytest.mark.parametrize("loss", [FalseNegativeRate(ignore=255), Miscoverage(ignore=255)])
def test_maps_per_class_with_a_channel_axis_of_floats(there, loss):
    scores, labels = classes(torch.bfloat16, 300, 6, 7)
    labels[:, 0] = 255
    check(there, crcx.calibrate_per_class, scores, labels[:, None].float(), loss=loss, alpha=0.2)


@pytest.mark.parametrize("name", CASES)
def test_every_other_loss_comes_over(there, name):
    data, options = CASES[name].make(200), {"loss": CASES[name].loss, "alpha": 0.2}
    remote, cal = there(*(torch.tensor(np.array(own)) for own in data)), crcx.calibrate(*data, **options)
    assert crcx.calibrate(*remote, **options) == cal
    assert np.array_equal(cal.predict(remote[0]), cal.predict(data[0]))
    np.testing.assert_array_equal(cal.evaluate(*remote).losses, cal.evaluate(*data).losses)


@pytest.mark.parametrize("small", [0, 10**6])
def test_a_table_per_class(there, monkeypatch, small):
    monkeypatch.setattr("crcx._input.device.SMALL_TABLE", small)
    check(there, crcx.calibrate_per_class, *masks(torch.bfloat16, (900, 4)), loss="false_negative_rate", alpha=0.2)


def test_labels_may_stay_on_the_host(there):
    scores, labels = masks(torch.float16)
    for own in (labels, labels.numpy(), labels.numpy().astype(np.uint16)):
        options = {"loss": "false_negative_rate", "alpha": 0.1}
        assert crcx.calibrate(*there(scores), own, **options) == crcx.calibrate(scores, own, **options)


def test_few_bytes_cross():
    scores, labels = masks(torch.float32, (200, 128, 128))
    remote, options = (
        [own.as_subclass(Remote) for own in (scores, labels)],
        {"loss": "false_negative_rate", "alpha": 0.1},
    )

    def brought(call):
        BROUGHT.clear()
        call()
        return sum(BROUGHT)

    assert 0 < brought(lambda: crcx.calibrate(*remote, curve=False, **options)) <= 0.02 * scores.nbytes
    saturated = (8 * scores - 4).sigmoid().bfloat16()
    tied = partial(crcx.calibrate, saturated.as_subclass(Remote), remote[1], curve=False, **options | {"alpha": 0.5})
    assert brought(tied) <= 0.02 * saturated.nbytes
    assert tied() == crcx.calibrate(saturated, labels, curve=False, **options | {"alpha": 0.5})
    positives = 4 * labels.sum().item()
    assert positives < brought(lambda: crcx.calibrate(*remote, **options)) <= positives + 16 * len(scores)
    assert positives < brought(lambda: crcx.Accumulator(**options).update(*remote)) <= positives + 16 * len(scores)
    cal = crcx.calibrate(scores, labels, **options)
    assert brought(lambda: cal.evaluate(*remote)) <= 32 * len(scores)
    assert brought(lambda: cal.predict(remote[0])) <= scores.numel() + 8


@pytest.mark.parametrize("call", [crcx.calibrate, crcx.calibrate_per_class])
@pytest.mark.parametrize("name", ["false_negative_rate", "false_positive_rate", "maps", "miscoverage"])
@pytest.mark.parametrize("fault", ["nan", "label", "half", "shape", "reversed"])
def test_it_makes_every_check_of_the_host(there, call, name, fault):
    makers = {"maps": lambda dtype: classes(dtype, 300, 6, 7), "miscoverage": lambda dtype: classes(dtype, 900)}
    scores, labels = makers.get(name, masks)(torch.float32)
    labels = labels.float()
    if fault == "nan":
        scores[123].view(-1)[-1] = np.nan
    elif fault in ("label", "half"):
        labels[123:124].view(-1)[-1] = 7 if fault == "label" else 0.5
    else:
        scores, labels = (scores, labels[:-1]) if fault == "shape" else (-scores, labels)
    errors = []
    for data in ((scores, labels), there(scores, labels)):
        with pytest.raises((ValueError, crcx.CalibrationWarning)) as caught:
            call(*data, loss="miscoverage" if name == "maps" else name, alpha=0.2)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]
