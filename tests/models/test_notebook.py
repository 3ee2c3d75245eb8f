from xml.etree import ElementTree

import pandas as pd
import pytest
from sklearn.datasets import load_iris

import anypca
from anypca import stats

HOSTILE = ["<b>a</b>", "$x$ & y", "_z", "w"]
IRIS = load_iris().data


@pytest.mark.parametrize(
    "fit", [anypca.fit, anypca.fit_kernel, anypca.fit_ica, stats.monitor], ids=lambda f: f.__name__
)
def test_models_in_a_notebook(fit):
    x = pd.DataFrame(IRIS, [f"<i>{i}" for i in range(150)], HOSTILE)
    x.iloc[7] *= 1 + 100 * (fit is stats.monitor)
    result = fit(x, 2)
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    assert {node.tag for node in page.iter()}.isdisjoint({"b", "i"})
    assert all("mathjax_ignore" in node.get("class") for node in page)
    text, model = "".join(page.itertext()), getattr(result, "model", result)
    assert all(name in text for name in (*HOSTILE, repr(result), *model.component_names))
    assert f"{model.explained_variance_ratio[1]:.4f}" in text
    assert (fit is stats.monitor) == ("<i>7" in text)


def test_a_batch_in_a_notebook():
    model = anypca.fit(IRIS.reshape(3, 50, 4), 2, batch_dims=1)
    assert f"{model.explained_variance_ratio[:, 0].mean():.4f}" in model._repr_html_()
