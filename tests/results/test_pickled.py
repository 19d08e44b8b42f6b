import json
import pickle
import pickletools

import numpy as np
import pytest
from pickled_kinds import FOLDER, INDEX, answer, facts, subjects

import crcx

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


def test_new_pickles_name_nothing_private():
    pytest.importorskip("sklearn")
    samples, seen = crcx.Samples(["b", "a", "b"]), crcx.Accumulator(loss="miscoverage", alpha=0.5)
    others = [samples, samples.split([1, 2, 3]), seen.update(np.eye(3), [0, 1, 2], clusters=[1, 1, 2])]
    for subject in [*(subject for _, subject, _ in subjects()), *others]:
        names = {name for _, name, _ in pickletools.genops(pickle.dumps(subject, 4)) if isinstance(name, str)}
        assert not {name for name in names if name.startswith(("_", "crcx._", "crcx.losses._", "crcx_ext"))} - {
            "_reconstruct"
        }


@pytest.mark.parametrize("ids", [["b", "a", "b"], [7, 3, 7]])
def test_new_samples_pickle_whole(ids):
    samples = pickle.loads(pickle.dumps(crcx.Samples(ids)))
    assert samples.ids.tolist() == ids[:2]
    assert [own.tolist() for own in pickle.loads(pickle.dumps(samples.split([1, 2, 3])))] == [[1, 3], [2]]


def test_a_result_per_class_of_an_earlier_release_keeps_its_forced_start():
    old = crcx.load(FOLDER.parents[1] / "adapters" / "saved" / "grades-forced.json")
    p = np.random.default_rng(1).dirichlet([0.7] * 5, 2000)
    for own in (old, pickle.loads(pickle.dumps(old))):
        assert own.predict_mask(p)[np.arange(2000), p.argmax(1)].all()
    assert "a start class, and each class" in " ".join(str(old).split())
