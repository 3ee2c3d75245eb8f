"""Values from R's prcomp and FactoMineR, to 1e-8 in float64. All but iris need outside data."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import anypca
import iris_in_r
from anypca import stats
from backends import LIBRARIES, to_numpy

DATA = {
    "decathlon": ("decathlon", lambda table: table),
    "turtles": ("turtles", np.log),
    "police": ("police", lambda table: table),
    "police_without_11": ("police", lambda table: table.drop(index=10)),
}
LEVELS = ("0.95", "0.99")

pytestmark = pytest.mark.parametrize(
    "lib", [lib for lib in LIBRARIES if lib.has_float64], ids=lambda lib: lib.name, indirect=True
)


def expected(reference, name):
    return json.loads((reference / "expected" / f"{name}.json").read_text())


@pytest.fixture(
    params=[(name, kind) for name in ("iris", *DATA) for kind in ("covariance", "correlation")],
    ids="-".join,
)
def case(request, lib):
    name, kind = request.param
    if name == "iris":
        x, values, rows = request.getfixturevalue("iris"), iris_in_r.VALUES, iris_in_r.ROWS
    else:
        reference, (file, prepare) = request.getfixturevalue("reference"), DATA[name]
        values, rows = expected(reference, name), slice(None)
        x = prepare(pd.read_csv(reference / "data" / f"{file}.csv")[values["variables"]])
    x, some = lib(x, float), lib(np.asarray(x)[rows], float)

    def check(actual, wanted):
        wanted = np.array(wanted, dtype=float)
        assert isinstance(actual, float | tuple) or lib.owns(actual)
        size = np.max(abs(wanted[np.isfinite(wanted)]))
        np.testing.assert_allclose(to_numpy(actual), wanted, 1e-8, 1e-10 * size)

    model = anypca.fit(x, standardize=kind == "correlation")
    return SimpleNamespace(x=x, some=some, model=model, r=values[kind], check=check)


def test_summary_and_variables(case):
    summary, mine = stats.summary(case.model), case.r["factominer"]
    case.check(summary.standard_deviation, case.r["sdev"])
    case.check(summary.share, case.r["proportion"])
    case.check(summary.cumulative_share, np.cumsum(case.r["proportion"]))
    case.check(stats.loadings(case.model), np.transpose(case.r["cor_scores_x"]))
    case.check(stats.variable_cos2(case.model), mine["var_cos2"])
    case.check(stats.variable_contributions(case.model), mine["var_contrib"])
    case.check(
        stats.communalities(case.model.truncate(2)), np.array(mine["var_cos2"])[:, :2].sum(axis=1)
    )


def test_rows(case):
    case.check(stats.row_cos2(case.model, case.some), case.r["factominer"]["ind_cos2"])
    case.check(stats.row_contributions(case.model, case.some), case.r["factominer"]["ind_contrib"])


def test_t2_spe_and_their_limits(case):
    model, r = case.model, case.r
    for key, components in (("t2_first2", (0, 1)), ("t2_rest", slice(2, None))):
        case.check(stats.hotelling_t2(model, case.some, components), r[key]["values"])
        for level in LEVELS:
            for method, limit in r[key]["limits"][level].items():
                mine = stats.t2_limit(model, float(level), method=method, components=components)
                case.check(mine, limit)
    for level in LEVELS:
        limits = r["spe"]["limits"][level]
        case.check(stats.spe_limit(model, 2, float(level), method="box"), limits["box"])
        monitor = stats.monitor(
            case.x, 2, float(level), "theoretical", standardize=model.standardize
        )
        case.check(monitor.spe_limit, limits["jackson_mudholkar"])
        case.check(monitor.t2_limit, r["t2_first2"]["limits"][level]["f_new"])
        radius = r["ellipse"][level]["ellipse_radius"]
        case.check(
            stats.control_ellipse(model, float(level)).semi_axes, radius * np.array(r["sdev"][:2])
        )
    scores = monitor.score(case.some)
    case.check(scores.t2, r["t2_first2"]["values"])
    case.check(scores.spe, r["spe"]["values"])


def test_inference(case):
    case.check(stats.eigenvalue_standard_errors(case.model), case.r["eigenvalue_se"])
    if case.model.standardize:
        return  # R's other values are Anderson's arithmetic, which does not hold here
    case.check(stats.component_standard_errors(case.model), case.r["eigenvector_se"])
    for level in LEVELS:
        for key in ("n", "bonferroni"):
            mine = stats.eigenvalue_intervals(case.model, float(level), bonferroni=key != "n")
            case.check(mine, case.r["eigenvalue_intervals"][level][key])


def test_path_analysis(case):
    for component, wanted in enumerate(case.r["path"]):
        path = stats.path_analysis(case.model.truncate(component + 1), case.x, component)
        for name, values in wanted.items():
            case.check(getattr(path, name), values)


def test_supplementary(reference, lib):
    table = pd.read_csv(reference / "data" / "decathlon.csv", index_col=0)
    wanted, x = expected(reference, "decathlon")["supplementary"], lib(table.iloc[:, :10])
    model = anypca.fit(x, standardize=True, correction=0)
    correlations = stats.supplementary_variables(model, x, lib(table[["Rank", "Points"]]))
    categories = stats.supplementary_categories(model, x, table["Competition"])
    assert list(categories.levels) == wanted["quali_sup_levels"]
    for mine, key in (
        (correlations, "quanti_sup_cor"),
        (categories.coordinates, "quali_sup_coord"),
        (categories.v_test, "quali_sup_v_test"),
    ):
        assert lib.owns(mine)
        np.testing.assert_allclose(to_numpy(mine), wanted[key], atol=1e-8)


def test_police_period_11_is_dropped_and_stays_out(reference, lib):
    x = lib(pd.read_csv(reference / "data" / "police.csv"))
    screening, wanted = stats.drop_outliers(x, 2), expected(reference, "police_without_11")
    assert [row.row for row in screening.dropped] == [10]
    np.testing.assert_allclose(
        to_numpy(screening.model.explained_variance), wanted["covariance"]["eigenvalues"][:2], 1e-8
    )
    scores = stats.monitor(x, 2, weights=screening.kept).score(x[10, :])
    assert scores.alarm
    assert float(scores.spe) == pytest.approx(wanted["row_11"]["covariance"]["spe"], 1e-8)
    assert float(scores.t2) == pytest.approx(wanted["row_11"]["covariance"]["t2"], 1e-8)


def test_tennessee_eastman(reference, lib):
    def run(name):
        return lib(np.loadtxt(reference / "tep" / f"{name}.dat"))

    def rates(monitor, rows, start):
        scores = monitor.score(rows)
        return {
            name: np.mean(
                to_numpy(getattr(scores, name))[start:] > getattr(monitor, f"{name}_limit")
            )
            for name in ("t2", "spe")
        }

    wanted, normal = expected(reference, "tep")["last_480"], run("d00_te")
    published = pd.read_csv(reference / "data" / "tep_published_missed_detection.csv", index_col=0)
    x = run("d00").mT[20:, :]
    textbook = stats.monitor(x, 11, limits="theoretical", standardize=True)
    scores = textbook.score(normal)
    tenth_highest = [float(np.sort(to_numpy(values))[-10]) for values in (scores.t2, scores.spe)]
    empirical = stats.monitor(x, 11, limits=tenth_highest, standardize=True)
    assert rates(textbook, normal, 0) == pytest.approx(wanted["false_alarm_rate"]["theoretical"])
    for fault in published.index:
        rows, missed = run(f"d{fault:02}_te"), wanted["missed_detection_rate"][f"d{fault:02}_te"]
        for kind, monitor in (("theoretical", textbook), ("empirical", empirical)):
            mine = {name: 1 - rate for name, rate in rates(monitor, rows, 160).items()}
            assert mine == pytest.approx(missed[kind])
        # The paper prints three decimals.
        assert list(mine.values()) == pytest.approx(list(published.loc[fault]), abs=0.00051)
