"""Files that the first release saved open whole, and give the results that they gave then."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import to_numpy

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDER = FIXTURES / "version-1"
KNOWN = json.loads((FOLDER / "known.json").read_text())
ROWS, WEIGHTS, NEW = (np.array(KNOWN[name]) for name in ("rows", "weights", "new"))
MONITORS = [name for name in KNOWN["results"] if name.startswith("monitor")]
MODELS = [name for name in KNOWN["results"] if name not in MONITORS]
FEW_ROWS = np.array([[1, 2, 0], [2, 1, 4], [4, 5, 1], [7, 3, 3], [0, 0, 9]], float)


def load(name, like=None):
    return anypca.load(FOLDER / f"{name}.safetensors", like)


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return file.metadata()["anypca_format"], json.loads(file.metadata()["description"]), arrays


def spectrum(rows, weights=None):
    """With weights that count rows, whole or not."""
    weights = np.ones(len(rows)) if weights is None else weights
    centred = rows - weights @ rows / weights.sum()
    return np.linalg.eigvalsh(centred.T * weights @ centred / (weights.sum() - 1))[::-1]


@pytest.mark.parametrize("name", KNOWN["results"])
def test_saving_again_gives_the_same_file(name, tmp_path):
    load(name).save(tmp_path / "again")
    np.testing.assert_equal(contents(tmp_path / "again"), contents(FOLDER / f"{name}.safetensors"))


@pytest.mark.parametrize("name", MODELS)
def test_models_give_their_scores(name):
    rows, scores = (np.array(KNOWN["results"][name][key]) for key in ("rows", "scores"))
    tolerance = 1e-5 if "float32" in name else 1e-12
    assert_allclose(load(name).transform(rows), scores, atol=tolerance * abs(scores).max(), rtol=0)


@pytest.mark.parametrize("name", MONITORS)
def test_monitors_give_their_alarms(name):
    scores, known = load(name).score(NEW), KNOWN["results"][name]
    assert_allclose([scores.t2, scores.spe], [known["t2"], known["spe"]], rtol=1e-10)
    assert_array_equal(scores.alarm, known["alarm"])


def test_a_model_opens_on_every_library(lib):
    model = anypca.load(FIXTURES / "model-v1.safetensors", like=lib(FEW_ROWS))
    values, vectors = np.linalg.eigh(np.corrcoef(FEW_ROWS.T))
    standard = (FEW_ROWS - FEW_ROWS.mean(0)) / FEW_ROWS.std(0, ddof=1)
    expected = standard @ vectors[:, :0:-1] / values[:0:-1] ** 0.5
    scores = to_numpy(model.transform(lib(FEW_ROWS)))
    assert_allclose(abs(scores), abs(expected), atol=lib.tolerance())
    assert (model.feature_names, model.n_samples) == (("a", "β", 3), 5)


def test_a_weighted_model_keeps_its_count():
    model = load("pca-weighted")
    assert model.n_samples == pytest.approx(WEIGHTS.sum())
    assert_allclose(model.explained_variance, spectrum(ROWS, WEIGHTS)[:2])


def test_empty_accumulators_resume():
    channels = ROWS.reshape(2, 20, 4).mT
    for total in (load("accumulator-empty").update(channels), load("accumulator-no-rows")):
        total = total if total.n_samples else total.update(ROWS)
        assert_allclose(total.fit().explained_variance, spectrum(ROWS))


def test_accumulators_resume():
    total = anypca.load(FIXTURES / "accumulator-v1.safetensors").update(FEW_ROWS[3:])
    assert_allclose(total.fit().explained_variance, spectrum(FEW_ROWS))

    model = load("accumulator-named-float32").update(ROWS[30:].astype("float32")).fit()
    assert (model.feature_names, model.components.dtype) == (("a", "β", 3, "d"), np.float32)
    assert_allclose(model.explained_variance, spectrum(ROWS), rtol=1e-5)

    model = load("accumulator-huge").update(ROWS[30:] * 1e200).fit(standardize=True)
    assert_allclose(model.explained_variance, np.linalg.eigvalsh(np.corrcoef(ROWS.T))[::-1])

    heads = ROWS.reshape(2, 20, 4)
    model = load("accumulator-batched").update(heads[:, 15:]).fit()
    assert_allclose(model.explained_variance, [spectrum(head) for head in heads])


def test_an_accumulators_weights_count_rows(tmp_path):
    total = load("accumulator-weighted")
    assert total.n_samples == pytest.approx(WEIGHTS[:30].sum())
    assert_allclose(total.fit().explained_variance, spectrum(ROWS[:30], WEIGHTS[:30]))
    total.update(ROWS[30:], WEIGHTS[30:]).save(tmp_path / "later")
    for each in (total, anypca.load(tmp_path / "later"), anypca.Accumulator().merge(total)):
        assert_allclose(each.fit().explained_variance, spectrum(ROWS, WEIGHTS))
    with pytest.raises(ValueError, match="cannot be relative"):
        total.fit(weight_kind="relative")
