"""Files that the second release saved open whole, and give the results that they gave then."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import anypca

FIXTURES = Path(__file__).parents[1] / "fixtures"
KNOWN = json.loads((FIXTURES / "version-2" / "known.json").read_text())


@pytest.mark.parametrize("name", KNOWN)
def test_a_file_gives_its_results_also_after_saving_again(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    from write_version_2 import results

    path, known = FIXTURES / "version-2" / f"{name}.safetensors", KNOWN[name]
    anypca.load(path).save(tmp_path / "again")
    for record in map(anypca.load, (path, tmp_path / "again")):
        found = results(record)
        assert_allclose(found["values"], known["values"], 1e-10)
        assert found.get("labels") == known.get("labels")
