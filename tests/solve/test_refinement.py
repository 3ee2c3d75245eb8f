"""A second pass multiplies no more than it has to, and still meets the contract."""

import numpy as np
import pytest

import anypca
from anypca._rows.block import Block
from contract import assert_contract, with_spectrum


def rotated(deviations):
    size = len(deviations)
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    return with_spectrum(5 * size, size, "flat", rotate=False) * deviations @ rotation


@pytest.fixture
def vectors_in(monkeypatch):
    """How many vectors each call of a block's two products took."""
    counts = {"project": [], "combine": []}
    for name, seen in counts.items():
        product = getattr(Block, name)

        def counted(block, vectors, product=product, seen=seen):
            seen.append(len(vectors))
            return product(block, vectors)

        monkeypatch.setattr(Block, name, counted)
    return counts


def test_a_few_small_components_are_refined_in_their_own_span(vectors_in):
    x = rotated(np.arange(1, 81) ** -4.0)
    assert_contract(anypca.fit(x, 20, solver="covariance"), x)
    assert 0 < max(vectors_in["project"]) < 40


def test_refining_nearly_all_components_takes_one_product(vectors_in):
    x = rotated(np.arange(1, 81) ** -4.0)
    assert_contract(anypca.fit(x, solver="covariance"), x)
    assert (max(vectors_in["project"]), max(vectors_in["combine"])) == (80, 1)


@pytest.mark.parametrize("size", [1e-6, 1e-7, 1e-8])
def test_a_span_is_not_enough_where_rounding_has_mixed_it_with_the_rest(size):
    x = rotated(np.r_[1, 1, size * np.linspace(1, 0.9, 58)])
    assert_contract(anypca.fit(x, 10, solver="covariance"), x)
