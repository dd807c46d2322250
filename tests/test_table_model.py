"""The table model's maths against dense formulas, and its quality on tables in memory."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats
from sklearn import datasets
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import unspeck
from unspeck import InputError, TableMixture, clean_table
from unspeck.data.table import MAX_COLUMNS, sample_rows
from unspeck.maths.warps import fit_warp
from unspeck.solvers.factors import ROW_FREEDOM, Clusters, forecast, patterns_of

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the measuring data is not beside the repository")


def related(rows=400, columns=10, seed=0, noise=0.15):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(2, columns))
    return rng.normal(size=(rows, 2)) @ (loadings / np.linalg.norm(loadings, axis=0)) + rng.normal(
        0, noise, (rows, columns)
    )


def moved(X, rate=0.03, seed=1):
    rng = np.random.default_rng(seed)
    hit = rng.random(X.shape) < rate
    return X + hit * X.std(axis=0) * rng.uniform(3, 8, X.shape) * rng.choice([-1, 1], X.shape), hit


@pytest.mark.parametrize("seed", range(3))
def test_forecasts_are_the_dense_conditionals(seed):
    rng = np.random.default_rng(seed)
    clusters = Clusters(
        np.array([0.3, 0.7]), rng.normal(size=(2, 5)), rng.normal(size=(2, 5, 2)), rng.uniform(0.2, 1, (2, 5))
    )
    U, seen = rng.normal(size=(12, 5)), rng.random((12, 5)) < 0.7
    seen[0] = seen[:, :2] = True
    found = forecast(U, patterns_of(seen), clusters)
    for row, cell in np.ndindex(U.shape):
        rest, weights = np.flatnonzero(seen[row] & (np.arange(5) != cell)), []
        for k, (share, mean, W, noise) in enumerate(zip(*clusters, strict=True)):
            S, gap = W @ W.T + np.diag(noise), U[row, rest] - mean[rest]
            inner = S[np.ix_(rest, rest)]
            slopes = np.linalg.solve(inner, S[rest, cell])
            widening = (ROW_FREEDOM + gap @ np.linalg.solve(inner, gap)) / (ROW_FREEDOM + len(rest))
            assert U[row, cell] - found.errors[k, row, cell] == pytest.approx(mean[cell] + slopes @ gap)
            assert found.variances[k, row, cell] == pytest.approx(widening * (S[cell, cell] - slopes @ S[rest, cell]))
            weights.append(share * stats.multivariate_t(shape=inner, df=ROW_FREEDOM).pdf(gap))
        np.testing.assert_allclose(found.shares[:, row, cell], weights / np.sum(weights))


def test_a_warp_removes_skew_and_has_its_stated_inverse_and_slope():
    Z = np.exp(np.random.default_rng(0).normal(size=(4000, 2))) * [1, -1]
    warp = fit_warp(Z, np.zeros(2))
    assert np.abs(stats.skew(warp.apply(Z))).max() < 0.5
    np.testing.assert_allclose(warp.undo(warp.apply(Z)), Z)
    np.testing.assert_allclose(np.exp(warp.log_slope(Z)), (warp.apply(Z + 1e-7) - warp.apply(Z)) / 1e-7, rtol=1e-3)


def test_the_sample_is_bounded_even_and_blind_to_block_sizes():
    X = np.arange(50_000.0)[:, None]
    few, many = (sample_rows(np.array_split(X, count), 1, np.random.default_rng(0)) for count in (2, 17))
    np.testing.assert_array_equal(few, many)
    assert len(few) == 10_000
    assert stats.kstest(few[:, 0] / len(X), "uniform").pvalue > 0.001


@parametrize_with_checks([TableMixture(max_iter=1)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("loader", "floor"), [(datasets.load_wine, 0.95), (datasets.load_breast_cancer, 0.97)])
def test_real_tables(loader, floor):
    X = loader().data
    dirty, hit = moved(X)
    result = clean_table(dirty)
    assert average_precision_score(hit.ravel(), result.score.ravel()) > floor
    assert np.abs((result.data - X) / X.std(axis=0))[result.mask].mean() < 1
    assert clean_table(X).mask.mean() < 0.002


@pytest.mark.parametrize("shape", [(100, 10), (50, 600)])
def test_small_and_wide_tables_and_new_rows(shape):
    dirty, hit = moved(related(2 * shape[0], shape[1]))
    model = TableMixture().fit(dirty[::2])
    for half in (slice(0, None, 2), slice(1, None, 2)):
        mask = model.detect(dirty[half])
        assert mask[hit[half]].mean() > 0.85
        assert mask[~hit[half]].mean() < 0.003


def test_a_wrong_cell_within_its_columns_range_is_found():
    X = related()
    rows = np.flatnonzero((np.abs(X[:, 3]) > 1) & (np.abs(X[:, 3]) < 1.8))[:10]
    dirty = X.copy()
    dirty[rows, 3] *= -1
    result = clean_table(dirty)
    assert result.mask[rows, 3].sum() >= 9
    assert result.mask.sum() <= 11
    assert np.abs(result.data - X)[result.mask].max() < 0.7


def test_one_failing_column_is_not_learnt_as_a_heavy_tail():
    X = related()
    dirty, hit = moved(X, 0.15)
    X[:, 2] = dirty[:, 2]
    assert clean_table(X).mask[hit[:, 2], 2].mean() > 0.85


def test_two_cells_that_could_each_be_wrong_share_the_blame():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1)) + rng.normal(0, 0.02, (500, 2))
    X[0] = -0.8, 0.8
    score = clean_table(X).score[0]
    assert 0.8 < score.sum() < 1.01
    assert score.min() > 0.15


def test_unusual_rows_are_reported_and_not_rewritten():
    dirty, hit = moved(related(), 0.02)
    dirty[:6] = np.random.default_rng(2).normal(0, 4, (6, 10))
    result = clean_table(dirty)
    assert result.unusual[:6].all()
    np.testing.assert_array_equal(result.data[:6], dirty[:6])
    assert result.unusual[6:].mean() < 0.02
    assert result.mask[6:][hit[6:]].mean() > 0.9
    assert result.row_score[:6].min() > np.quantile(result.row_score[6:], 0.99)


SOUND = {
    "incomes": lambda F, rng: np.exp(10 + 1.5 * F).round(),
    "pareto": lambda F, rng: rng.pareto(1.2, F.shape),
    "rare counts": lambda F, rng: rng.poisson(np.exp(F - 1)),
    "rainfall": lambda F, rng: np.exp(F) * (rng.random(F.shape) < 0.3),
    "overdispersed": lambda F, rng: rng.negative_binomial(0.5, 1 / (1 + 6 * np.exp(F / 2))),
    "price list": lambda F, rng: rng.choice([5, 8, 10, 15, 20, 25, 30, 40, 50, 75] * 10 + [199, 499], F.shape),
    "rooms": lambda F, rng: rng.choice([101, 102, 103, 104, 201, 202, 203, 204] * 10 + [910], F.shape),
    "groups": lambda F, rng: F + 6 * rng.integers(0, 3, (len(F), 1)),
}


@pytest.mark.parametrize("kind", SOUND)
def test_real_tails_are_not_corruption(kind):
    assert clean_table(SOUND[kind](related(600, 6, noise=0.5), np.random.default_rng(3))).mask.mean() < 0.002


@pytest.mark.parametrize(("size", "columns", "width"), [(6, 2, 1), (20, 3, 1), (10, 1, 0.2)])
def test_a_small_real_group_is_reported_and_not_rewritten(size, columns, width, tmp_path):
    X = related(500, noise=0.3)
    dirty, hit = moved(X, 0.01)
    group = 1 + width * related(2 * size, noise=0.3) + 8 * (np.arange(10) < columns)
    result = clean_table(np.vstack([group[:size], dirty]))
    assert result.unusual[:size].all()
    assert not result.mask[:size].any()
    assert result.mask[size:][hit].mean() > 0.85
    unspeck.save(result.model, tmp_path / "model")
    assert not unspeck.load(tmp_path / "model").detect(group[size:]).any()


@pytest.mark.parametrize(("columns", "spoil"), [(1, lambda X: 1000 * X), (2, lambda X: -999)], ids=["units", "code"])
def test_a_slip_that_recurs_is_no_group(columns, spoil):
    X = 10 + related(500)
    X[:15, :columns] = spoil(X[:15, :columns])
    assert clean_table(X).mask[:15, :columns].all()


def test_a_group_shelters_no_bad_cell_in_other_columns():
    X = related(500, noise=0.1)
    X[:12] = X[:12] / 10 + 2.5 * (np.arange(10) == 0)
    dirty, hit = moved(X, 0.03)
    hit[:12] = hit[:, 0] = False
    result = clean_table(np.where(hit, dirty, X))
    assert result.unusual[:12].all()
    assert result.mask[hit].mean() > 0.95


def test_a_slip_that_recurs_among_counts_is_no_listed_value():
    X = np.random.default_rng(0).poisson(np.exp(1 + related(600, 4) / 3))
    X[:20, 0] = 1000 * (2 + np.arange(20) % 4)
    assert clean_table(X).mask[:20, 0].all()


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_columns_are_judged_about_as_well_as_by_their_z_scores(seed):
    dirty, hit = moved(np.random.default_rng(seed + 2).normal(size=(100, 15)))
    ours, peer = (average_precision_score(hit.ravel(), score.ravel()) for score in (clean_table(dirty).score, dirty**2))
    assert ours > peer - 0.06


@pytest.mark.parametrize("seed", range(3))
def test_units_do_not_matter(seed):
    dirty, _ = moved(np.exp(related(150, seed=seed) / 2).round(2), seed=seed)
    scales = 10.0 ** np.random.default_rng(seed).choice([-6, 0, 6], 10)
    plain, scaled = clean_table(dirty), clean_table(dirty * scales)
    assert plain.mask.any()
    np.testing.assert_array_equal(plain.mask, scaled.mask)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", ">f8", "int16", "uint64", "object"])
def test_arrays_keep_their_dtype_and_their_unflagged_values(dtype):
    given = moved(1000 + 50 * related(120))[0].round().astype(dtype)
    given.flags.writeable = False
    result = clean_table(given)
    assert result.data.dtype == given.dtype
    np.testing.assert_array_equal(result.data != given, result.mask)
    assert [change[:2] for change in result.changes] == list(zip(*np.nonzero(result.mask), strict=True))
    assert len(result.changes) > 20
    assert (result.data % 1 == 0).all()


@pytest.fixture
def frame():
    X, rng = related(200, 6), np.random.default_rng(0)
    columns = {
        "row": rng.permutation(200),
        "customer_id": np.where(np.arange(200) == 3, 2**62 + 1, rng.integers(1000, 2000, 200)),
        "name": rng.choice(["a", "001"], 200),
        "when": pd.date_range("2024-01-01", periods=200, tz="UTC"),
        "day": 20240101 + rng.integers(0, 28, 200),
        "kind": pd.Categorical(rng.integers(0, 30, 200)),
        "flag": rng.random(200) < 0.5,
        "rare": (np.arange(200) == 3).astype(int),
        "constant": 7.5,
        "count": pd.array((500 + 50 * X[:, 0]).round(), "Int64"),
        "arrow": pd.array((500 + 50 * X[:, 1]).round(), "int32[pyarrow]"),
        "mixed": X[:, 2].astype(object),
        "single": X[:, 3].astype(np.float32),
        "price": (20 + X[:, 4]).round(2),
        7: X[:, 5],
    }
    table = pd.DataFrame(columns).set_axis([f"r{number}" for number in range(200)])
    for number, name in enumerate(["count", "arrow", "mixed", "single", "price"]):
        table.loc[f"r{10 + number}", name] = 9000
    table.loc["r20", ["count", "price"]] = None
    table.loc["r21", "mixed"] = "broken"
    return table


def test_a_frame_keeps_its_types_and_everything_but_measurements(frame):
    given = frame.copy(deep=True)
    result = clean_table(frame)
    pd.testing.assert_frame_equal(frame, given)
    assert [change[:3] for change in result.changes] == [
        (f"r{10 + number}", name, 9000) for number, name in enumerate(["count", "arrow", "mixed", "single", "price"])
    ]
    for row, column, _, suggested, score in result.changes:
        assert result.mask.loc[row, column]
        assert result.score.loc[row, column] == score
        given.loc[row, column] = np.float32(suggested) if column == "single" else suggested
    pd.testing.assert_frame_equal(result.data, given, check_exact=True)
    assert result.data.loc["r14", "price"] == round(result.data.loc["r14", "price"], 2)
    assert result.passed == {
        **{"row": "identifier", "customer_id": "identifier", "name": "text", "when": "dates", "day": "dates"},
        **{"kind": "text", "flag": "yes/no", "rare": "yes/no", "constant": "constant"},
    }


def test_empty_cells_are_filled_only_on_request(frame):
    filled = clean_table(frame, fill_missing=True)
    assert filled.data.loc["r20", "count"] == pytest.approx(500 + 50 * related(200, 6)[20, 0], abs=30)
    assert filled.mask.loc["r20"].sum() == 2
    assert filled.data.loc["r21", "mixed"] == "broken"


def test_columns_can_be_chosen_and_a_model_finds_them_by_name(frame, tmp_path):
    assert "price" not in {change.column for change in clean_table(frame, skip="price").changes}
    assert {change.column for change in clean_table(frame, columns=["customer_id", 7]).changes} == {"customer_id"}
    first = clean_table(frame)
    unspeck.save(first.model, tmp_path / "model")
    model = unspeck.load(tmp_path / "model")
    assert clean_table(frame.iloc[:, ::-1].drop(columns="name"), model=model).changes == first.changes
    assert len(clean_table(frame, model=model, skip=["price"]).changes) == 4
    with pytest.raises(InputError, match="lacks columns that the model needs: price"):
        clean_table(frame.drop(columns="price"), model=model)


def test_codes_among_measurements_are_never_rewritten():
    X = related()
    X[:, 0] = np.digitize(X[:, 1], [-0.5, 0.5])
    X[np.argsort(X[:, 1])[:4], 0] = 2
    assert not clean_table(X).mask[:, 0].any()


def test_extreme_missing_and_masked_values_do_not_spread():
    X = related(120)
    X[0], X[1, 1], X[2, 2], X[3, 3], X[4, 4] = np.nan, np.inf, 1.7e308, np.nan, 99
    result = clean_table(np.ma.masked_equal(X, 99), fill_missing=True)
    assert list(zip(*np.nonzero(result.mask), strict=True)) == [(2, 2), (3, 3)]
    assert np.abs(result.data[2:]).max() < 5
    assert result.data.mask[4, 4]
    assert np.isfinite(result.row_score).all()


def test_a_table_with_nothing_to_judge_comes_back_with_a_warning(caplog, tmp_path):
    result = clean_table([["a", 1], ["b", 2]])
    assert result.data.tolist() == [["a", 1], ["b", 2]]
    assert "fewer than 20 numbers" in caplog.text
    unspeck.save(result.model, tmp_path / "model")
    assert unspeck.load(tmp_path / "model").passed_ == result.model.passed_


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("data.csv", {}, "clean_table_file"),
        (np.zeros(5), {}, "2-D array"),
        ([[1, 2], [3]], {}, "2-D array"),
        (np.zeros((0, 3)), {}, "is empty"),
        (np.broadcast_to(0, (10**6, MAX_COLUMNS + 1)), {}, "over the limit"),
        (np.eye(3), {"skip": [3]}, "no column '3'"),
        (np.eye(3), {"threshold": 2}, "from 0.01 to 0.99"),
        (np.eye(3), {"model": unspeck.RobustPCA()}, "not for tables"),
        (np.eye(3), {"model": TableMixture().fit(np.eye(4))}, "was fitted on 4"),
    ],
)
def test_bad_input_gets_advice(table, options, message):
    with pytest.raises(InputError, match=message):
        clean_table(table, **options)


def test_pandas_is_not_needed():
    code = "import sys; sys.modules['pandas'] = None; import unspeck; print(unspeck.clean_table([[1.5]]).data)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b"[[1.5]]"


@needs_data
def test_row_scores_beat_isolation_forest_on_average():
    gains = []
    for name in ("ionosphere", "vowels", "wbc"):
        X, y = (np.load(DATA / "odds" / f"{name}.npz")[key] for key in "xy")
        forest = -IsolationForest(random_state=0).fit(X).score_samples(X)
        gains.append(roc_auc_score(y, clean_table(X).row_score) - roc_auc_score(y, forest))
    assert np.mean(gains) > 0.03


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_awkward_columns_changes_only_what_it_lists(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([20, 21, 45, 130])
    base = rng.normal(size=rows)
    kinds = [
        base,
        -3 * base,
        1e-200 * rng.normal(size=rows),
        1e200 * rng.standard_cauchy(rows),
        1e15 + rng.integers(0, 50, rows),
        rng.integers(0, 3, rows),
        np.exp(8 * base),
        np.maximum(base, 0),
        np.where(base > 0, np.nan, base),
        np.where(base > 1.5, base, 4),
        np.where(base > 1.5, 1e308 * np.sign(base - 2), base),
    ]
    X = np.column_stack([kinds[kind] for kind in rng.integers(len(kinds), size=rng.integers(1, 9))]).astype(float)
    result = clean_table(X, fill_missing=bool(seed % 2), threshold=0.1)
    assert result.data[~result.mask].tobytes() == X[~result.mask].tobytes()
    assert np.isfinite(result.data[result.mask]).all()
    assert ((result.score >= 0) & (result.score <= 1)).all()
    assert np.isfinite(result.row_score).all()
    assert len(result.changes) == result.mask.sum()


def one_bad_cell():
    X = (50 + 5 * related(80, 5)).round(2)
    X[7, 1] = 500
    return X


@pytest.mark.parametrize("dtype", ["Sparse[float]", "Float64", object, pd.ArrowDtype(pa.decimal128(6, 2))], ids=str)
def test_frames_of_any_kind_of_number_keep_it(dtype):
    frame = pd.DataFrame(one_bad_cell(), [0, 1] * 40, pd.MultiIndex.from_product([["x"], list("aabcd")]))
    frame = (frame if isinstance(dtype, str) else frame.map(lambda value: Decimal(str(value)))).astype(dtype)
    result = clean_table(frame, skip=None)
    assert result.data.dtypes.equals(frame.dtypes)
    assert np.argwhere(result.data.to_numpy(float) != one_bad_cell()).tolist() == [[7, 1]]
    assert frame.iloc[7, 1] == 500


@pytest.mark.parametrize("first", [2**60 + 1, 10**400, True], ids=["long", "huge", "flag"])
def test_lists_keep_what_a_float_would_change(first):
    result = clean_table([[first, *row] for row in one_bad_cell().tolist()])
    assert result.mask[7, 2]
    assert all(cell is first for cell in result.data[:, 0])


def test_a_suggestion_in_single_precision_has_its_columns_decimals():
    suggested = clean_table(one_bad_cell().astype(np.float32)).changes[0].suggested
    assert suggested == round(suggested, 2)


def test_a_table_of_text_is_not_called_empty():
    assert set(clean_table([["1.5", "x"]] * 30).passed.values()) == {"no numbers"}
