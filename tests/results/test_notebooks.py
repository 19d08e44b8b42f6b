import re
from xml.etree import ElementTree

import numpy as np
import pytest
from cases import CASES
from pickled_kinds import subjects

import crcx

P, Y = CASES["quantile"].make(3000)
OPTIONS = {"loss": "ordinal_divergence", "alpha": 0.3}


def parsed(subject):
    return ElementTree.fromstring(subject._repr_html_().replace("&nbsp;", " "))


def test_every_kind_shows_the_words_of_its_print_and_has_a_frame():
    pytest.importorskip("sklearn")
    pytest.importorskip("pandas")
    shown = [subject for _, subject, _ in subjects() if hasattr(subject, "to_frame")]
    assert len({type(subject) for subject in shown}) == 17
    for subject in shown:
        assert sorted(" ".join(parsed(subject).itertext()).split()) == sorted(str(subject).split())
        if len(frame := subject.to_frame()) == 1:
            own = {name: getattr(subject, name) for name in frame}
            np.testing.assert_equal(
                frame.iloc[0].to_dict(), {name: np.nan if value is None else value for name, value in own.items()}
            )


def test_names_stay_text():
    name = '<script>alert("&")</script>$x$'
    result = crcx.calibrate(P, Y, by=(by := [name, "b"] * 1500), **OPTIONS)
    for subject in (result, result[name], result.evaluate(P, Y, by), result.monitor(), result[name].monitor()):
        tree = parsed(subject)
        assert not tree.findall(".//script")
        assert name in "".join(tree.itertext())
        assert "mathjax_ignore" in tree.get("class")


def test_a_thousand_groups_give_a_short_table():
    with pytest.warns(crcx.CalibrationWarning):
        result = crcx.calibrate(P, Y, by=(by := np.arange(3000) % 1000), **OPTIONS | {"alpha": 0.1})
    for subject in (result, result.evaluate(P, Y, by), result.monitor()):
        assert len(parsed(subject).findall(".//tr")) < 40
        assert "980 more rows" in subject._repr_html_()
    assert re.search("997 more warnings", result._repr_html_())


def test_a_row_for_each_group_class_or_split():
    pytest.importorskip("pandas")
    by = np.array(["b", "a", "c"] * 1000)
    result, check = crcx.calibrate(P, Y, by=by, **OPTIONS), crcx.validate(P, Y, splits=7, seed=0, **OPTIONS)
    for subject in (result, result.evaluate(P, Y, by), crcx.calibrate_per_class(P, Y, curve=False, **OPTIONS)):
        frame = subject.to_frame()
        assert list(frame.index) == list(subject)
        assert frame["n"].to_dict() == {key: member.n for key, member in subject.items()}
    assert result.to_frame().loc["c", "lambda_hat"] == result["c"].lambda_hat
    assert np.array_equal(
        check.to_frame()[["lambda_hat", "risk", "mean_size"]].T, [check.lambda_hats, check.risks, check.sizes]
    )
    monitor = result.monitor().update(P, Y, by)
    assert monitor.to_frame()["risk"].to_dict() == monitor.risk
