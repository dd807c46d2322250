"""What every method that learns features owes its users, through each interface."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import unspeck
from unspeck import InputError
from unspeck.cli import main, options
from unspeck.io.labels import labels_from_file
from unspeck.models.methods import new_model

BRIEF = {
    "contrastive": {"max_iter": 2, "cleaning_steps": 1, "width": 2, "n_components": 3},
    "dre": {"max_iter": 2, "tol": 0, "n_steps": 3},
    "dae": {"max_iter": 5},
    "lrr": {"max_iter": 20, "tol": 0},
    "latlrr": {"max_iter": 20, "tol": 0},
    "lrcs": {"max_iter": 10, "tol": 0},
    "srrs": {"max_iter": 10, "tol": 0},
    "dlrd": {"max_iter": 1, "n_steps": 20},
}
CLASSES = ("cat", "dog", "émeu")
methods = pytest.mark.parametrize("method", BRIEF)


def brief(method, **more):
    return new_model(method).set_params(**BRIEF[method] | more)


def run(*arguments):
    return CliRunner().invoke(main.unspeck, list(map(str, arguments)), catch_exceptions=False)


def fit(method, source, output, *more):
    settings = (f"--set={name}={value}" for name, value in BRIEF[method].items())
    return run("fit", source, "-o", output, "--method", method, *settings, *more)


def read_csv(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))


@pytest.fixture(scope="module")
def pictures():
    rng, y = np.random.default_rng(0), np.arange(3).repeat(6)
    return (rng.integers(40, 200, (3, 8, 6))[y] + rng.integers(0, 20, (18, 8, 6))).astype(np.uint8), np.array(CLASSES)[
        y
    ]


@pytest.fixture
def classes(pictures, tmp_path):
    """A folder for each class, and the names of the files."""
    names = [f"{label}/{number:02}.png" for number, label in enumerate(pictures[1])]
    for name, picture in zip(names, pictures[0], strict=True):
        (tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(tmp_path / "raw" / name)
    return tmp_path / "raw", names


def test_every_learner_is_tested():
    assert set(BRIEF) == set(options.LEARNERS)


@parametrize_with_checks([*map(brief, BRIEF), brief("dre", supervised=True), brief("contrastive", supervised=True)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", sorted(BRIEF.keys() - {"lrr"}))
def test_it_works_in_a_pipeline_and_a_search(method, pictures):
    pipeline = make_pipeline(brief(method), *[KNeighborsClassifier(1)] * (method != "dlrd"))
    grid = {f"{pipeline.steps[0][0]}__max_iter": [10, 15] if method != "dlrd" else [1, 2]}
    assert GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(*pictures).best_score_ > 2 / 3


@methods
def test_the_commands_give_what_python_gives(method, pictures, classes, tmp_path):
    (root, names), (X, y) = classes, pictures
    supervised = {"supervised": True} if method in ("dre", "contrastive") else {}
    assert fit(method, root, tmp_path / "model", *["--supervised"] * len(supervised)).exit_code == 0
    for output in ("out.csv", "out.npz"):
        assert run("encode", root, "--model", tmp_path / "model", "-o", tmp_path / output).exit_code == 0
    model, table, arrays = brief(method, **supervised), read_csv(tmp_path / "out.csv"), np.load(tmp_path / "out.npz")
    assert [row[0] for row in table] == ["name", *names] == ["name", *arrays["names"]]
    if method == "dlrd":
        assert [row[1] for row in table[1:]] == list(model.fit(X, y).predict(X)) == list(y)
        return
    np.testing.assert_array_equal(np.array([row[1:] for row in table[1:]], np.float32), arrays["features"])
    # The cleaner draws its pixels file by file, so only a saved model repeats it.
    expected = unspeck.load(tmp_path / "model").transform(X) if method == "contrastive" else model.fit_transform(X, y)
    np.testing.assert_allclose(arrays["features"], expected, atol=1e-4)


@methods
def test_a_saved_model_gives_the_same_and_missing_values_do_not_spread(method, pictures, tmp_path):
    X = pictures[0].astype(np.float32)
    X[0], X[:, 3, 4], X[5, 5, 5] = np.nan, np.nan, np.inf
    X.flags.writeable = False
    model = brief(method).fit(X, pictures[1])
    unspeck.save(model, tmp_path / "model")
    features = model.features(X[..., None])
    assert np.isfinite(features).all()
    np.testing.assert_array_equal(unspeck.load(tmp_path / "model").features(X[..., None]), features)


def test_unknown_labels_may_stand_among_names(pictures):
    model = brief("dre", supervised=True).fit(pictures[0], [-1, *pictures[1][1:]])
    assert tuple(model.classes_) == CLASSES
    with pytest.raises(InputError, match="Every label is -1"):
        model.fit(pictures[0], [-1] * 18)


def test_a_file_may_label_some_samples(classes, tmp_path):
    root, names = classes
    (tmp_path / "labels.csv").write_text(f"file,kind\n{names[0]},a\n{names[1]},a\n{names[7]},b\n{names[8]},\n")
    assert "2 kinds, on 3 of 18" in fit("dre", root, tmp_path / "a", "--labels", tmp_path / "labels.csv").stdout
    assert "has no label" in fit("srrs", root, tmp_path / "b", "--labels", tmp_path / "labels.csv").stderr
    assert fit("dae", root, tmp_path / "c", "--labels", tmp_path / "labels.csv").exit_code == 2
    assert fit("dre", root, tmp_path / "labels.csv", "--labels", tmp_path / "labels.csv", "--overwrite").exit_code == 2
    assert "fewer than two classes" in fit("dre", root / "cat", tmp_path / "d", "--supervised").stderr


@pytest.mark.parametrize(
    "content",
    [
        b"a/1.png,sea bird\nstack.tif#1,7\nstack.tif,\n",
        'Survey;;\r\n\r\nname;label;\r\n"a\\1.png"; sea bird ;\r\n./stack.tif#1;7;\r\n'.encode("utf-8-sig"),
        "name\tlabel\na/1.png\tsea bird\nstack.tif#1\t7\nstack.tif#0\t-1".encode("utf-16"),
        ",note,Class,file\n,猫 😀,sea\xa0bird,a/1.png\n,,7,stack.tif#1\n".encode(),
    ],
)
def test_labels_are_read_as_people_save_them(content, tmp_path):
    (tmp_path / "labels").write_bytes(content)
    assert labels_from_file(tmp_path / "labels", ["a/1.png", "stack.tif#0", "stack.tif#1"]) == ["sea bird", None, "7"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2.png,cat\n1.png,dog", "'2.png', which is not in the input"),
        ("1.png,cat\n1.png,dog", "two different labels"),
        ("1.png,cat,0.9", "more than two columns"),
        ("cat\ndog", "labels none"),
    ],
)
def test_unclear_labels_are_explained(text, message, tmp_path):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(InputError, match=message):
        labels_from_file(tmp_path / "labels", ["1.png"])


def test_a_bad_file_does_not_stop_the_rest_and_names_stay_text(classes, tmp_path):
    root, names = classes
    (root / names[0]).rename(root / "=1+1.png")
    (root / names[1]).write_bytes((root / names[1]).read_bytes()[:60])
    assert "on 17 of 18" in fit("dre", root, tmp_path / "model", "--supervised").stdout
    Image.new("L", (5, 5)).save(root / "small.png")
    result = run("encode", root, "--model", tmp_path / "model", "-o", tmp_path / "out.csv", "--json")
    assert result.exit_code == 1
    assert len(json.loads(result.stdout)["failures"]) == 2
    assert {row[0] for row in read_csv(tmp_path / "out.csv")[1:]} == {"./=1+1.png", *names[2:]}


def test_cleaners_and_encoders_are_not_mistaken_for_each_other(classes, model_file, tmp_path):
    fit("dae", classes[0], tmp_path / "model")
    assert "unspeck encode" in run("clean", classes[0], "--model", tmp_path / "model", "-o", tmp_path / "out").stderr
    assert "has no features" in run("encode", classes[0], "--model", model_file, "-o", tmp_path / "out.csv").stderr
