import numpy as np
from scipy import ndimage

from unspeck.estimators.occlusions import Occlusions
from unspeck.solvers.occlusion import appearance_of, estimate_from, find_patches, learn_appearance, upheld

SHAPE = (20, 20, 1)


def smooth_pictures(count=600):
    rng = np.random.default_rng(0)
    fields = sum(
        size * ndimage.gaussian_filter(rng.normal(size=(count, *SHAPE)), (0, size, size, 0)) for size in (2, 5)
    )
    return (120 + 40 * fields + rng.normal(0, 0.5, fields.shape)).astype(np.float32)


def square(side=6):
    mask = np.zeros(SHAPE, bool)
    mask[7 : 7 + side, 7 : 7 + side] = True
    return mask.ravel()


def test_repeated_estimates_reach_the_conditional_mean_under_a_patch():
    X, seen = smooth_pictures().reshape(600, -1), ~square(8)
    model, X = appearance_of(X, 100), X[:20]
    covariance = model.loadings.T.astype(float) @ model.loadings + np.diag(model.noise)
    gains = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, ~seen)])
    expected = model.mean[~seen] + (X - model.mean)[:, seen] @ gains
    estimate, errors = np.broadcast_to(model.mean, X.shape), []
    for _ in range(12):
        estimate = estimate_from(X, np.broadcast_to(seen, X.shape), estimate, model, 100)[0]
        errors.append(np.std(estimate[:, ~seen] - expected))
    assert errors[-1] < 0.1 * errors[0]


def test_a_trial_frees_a_sound_region_and_keeps_a_foreign_one():
    X = smooth_pictures().reshape(600, -1)
    model, X, suspect = appearance_of(X, 100), X[:10].copy(), np.tile(square(), (10, 1))
    X[::2, square()] = np.random.default_rng(1).uniform(0, 255, (5, 36))
    np.testing.assert_array_equal(upheld(X, suspect, model, SHAPE), suspect & (np.arange(10) % 2 == 0)[:, None])


def test_gaps_and_pictures_that_are_all_alike_give_finite_estimates():
    for frames in (smooth_pictures(40), np.full((40, *SHAPE), 7, np.float32)):
        frames[3, 2:6], frames[5] = np.nan, np.nan
        chance, estimate = find_patches(frames, learn_appearance(frames))
        assert np.isfinite(estimate).all()
        assert not chance[np.isnan(frames)].any()


def test_a_model_keeps_the_search_that_it_was_saved_with():
    arrays = Occlusions(SHAPE[:2], appearance_of(smooth_pictures(40).reshape(40, -1), 5)).as_arrays()
    assert Occlusions.from_arrays(arrays).appearance.thorough.all()
    del arrays["occlusions.thorough"]
    assert not Occlusions.from_arrays(arrays).appearance.thorough.any()
