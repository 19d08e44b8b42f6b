import json
import pickle

import numpy as np
import pytest
from pickled_kinds import FOLDER, INDEX, answer, facts, subjects

PINNED = json.loads(INDEX.read_text())


@pytest.mark.parametrize("name", PINNED)
def test_pickles_of_released_versions_open_whole(name):
    if name.rpartition("/")[2].startswith(("classifier", "regressor")):
        pytest.importorskip("sklearn")
    released, pinned = pickle.loads((FOLDER / f"{name}.pickle").read_bytes()), PINNED[name]
    for subject in (released, pickle.loads(pickle.dumps(released))):
        np.testing.assert_equal(answer(subject, pinned["arguments"]), pinned["answer"])
        np.testing.assert_equal(facts(subject), pinned["facts"])
        assert str(subject) == str(released)


def test_everything_has_a_pinned_pickle():
    pytest.importorskip("sklearn")
    assert sorted(name for name, _, _ in subjects()) == sorted({name.rpartition("/")[2] for name in PINNED})


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_the_samples_of_a_long_table(release):
    samples, scores = pickle.loads((FOLDER / release / "samples.pickle").read_bytes())
    assert samples.ids.tolist() == ["b", "a"]
    assert samples.join(scores).tolist() == [1, 2, 3]
