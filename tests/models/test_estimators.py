from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import jaxacf
from jaxacf import ClassSpecificClassifier, MultiResolutionHMM, ProjectionFeatures

SMALL = {"lengths": (32, 64), "orders": (2,), "components": 1, "method": "circular"}


def two_classes(random, count=12):
    poles = np.resize([0.6, -0.6], count)
    signals = [
        lfilter([1], [1, -pole], random.normal(size=random.integers(300, 900))) for pole in poles
    ]
    return signals, np.where(poles > 0, "low", "high")


@pytest.fixture(scope="module")
def trained():
    return ClassSpecificClassifier(**SMALL).fit(*two_classes(np.random.default_rng(1)))


def test_signals_of_unequal_length_are_classified(trained, random):
    signals, labels = two_classes(random)
    assert_array_equal(trained.predict(signals), labels)
    assert_allclose(trained.predict_proba(signals).sum(axis=1), 1)
    assert_allclose(trained.log_likelihoods(signals)[3], trained.log_likelihoods(signals[3:4])[0])


def test_digital_silence_and_gaps_change_nothing(trained, random):
    x = two_classes(random)[0][0]
    padded = np.r_[np.zeros(1001), x[:100], np.full(77, 0.5), np.nan, x[100:], np.zeros(5000)]
    scores = trained.log_likelihoods([x, padded, np.zeros(999), x[:9], []])
    assert_allclose(scores[1], scores[0])
    assert_array_equal(scores[2:], 0)
    assert_allclose(trained.predict_proba([np.zeros(999)]), [[0.5, 0.5]])


def test_a_saved_model_gives_the_same_results(trained, random, tmp_path):
    signals, _ = two_classes(random)
    jaxacf.save_model(tmp_path / "m.npz", trained, sample_rate=100)
    loaded, rate, scaling = jaxacf.load_model(tmp_path / "m.npz")
    assert (rate, scaling, loaded.resolutions_) == (100, None, trained.resolutions_)
    assert_array_equal(loaded.log_likelihoods(signals), trained.log_likelihoods(signals))


def test_a_model_of_format_version_1_opens():
    classifier, rate, _ = jaxacf.load_model(Path(__file__).parents[1] / "data" / "model_v1.npz")
    signals, labels = two_classes(np.random.default_rng(2))
    assert (rate, classifier.hmm.states) == (8000, 2)
    assert_array_equal(classifier.predict(signals), labels)


def test_scikit_learn_tools(random):
    signals, labels = two_classes(random)
    pipeline = make_pipeline(clone(ClassSpecificClassifier(**SMALL)))
    search = GridSearchCV(pipeline, {"classspecificclassifier__lengths": [(32,), (64,)]}, cv=2)
    assert search.fit(signals, labels).best_score_ == 1

    segments = np.array([signal[:64] for signal in signals])
    features = ProjectionFeatures(2, ("lar", "log_j"), "circular")
    assert (
        make_pipeline(features, LogisticRegression()).fit(segments, labels).score(segments, labels)
        == 1
    )
    assert features.get_feature_names_out().tolist() == ["lar_0", "lar_1", "lar_2", "log_j"]
    assert_allclose(
        features.transform(segments)[:, 3], jaxacf.project(segments, 2, method="circular").log_j
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ClassSpecificClassifier().fit(np.ones(3), [0, 1, 0]), "list of 1-D arrays"),
        (lambda: ClassSpecificClassifier().fit([np.ones(9)], [0, 1]), "1 signals but 2 labels"),
        (
            lambda: ClassSpecificClassifier().fit(np.zeros((2, 999)), [0, 1]),
            "class 0 has no signal",
        ),
        (
            lambda: MultiResolutionHMM(lengths=(64, 96)).fit([np.ones(9)]),
            "multiple of the shortest",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_classes_that_need_different_resolutions(random):
    """One class's power changes every 16 samples. The other has a weak, long echo."""
    length, spread, echo = 256, 0.2, np.r_[np.zeros(7), 0.2]

    def draw(count):
        gains = np.exp(random.normal(0, spread, (count, length // 16, 1)))
        bursty = (gains * random.normal(size=(count, length // 16, 16))).reshape(count, length)
        echoing = lfilter([1], [1, *-echo], random.normal(size=(count, 2 * length)))[:, length:]
        return np.vstack([bursty, echoing]), np.repeat([0, 1], count)

    train, (x, labels) = draw(1500), draw(6000)
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    energies, log_gains = (
        (x.reshape(len(x), -1, 16) ** 2).sum(axis=2, keepdims=True),
        spread * nodes,
    )
    given_gain = np.exp(16 * (norm.logpdf(0) - log_gains) - energies / (2 * np.exp(2 * log_gains)))
    as_bursty = np.log(given_gain @ weights / weights.sum()).sum(axis=1)
    optimal = np.mean((jaxacf.arma_logpdf(x, ar=echo) > as_bursty) != labels)

    def error(lengths, orders):
        classifier = ClassSpecificClassifier(lengths, orders, components=2).fit(*train)
        return 1 - classifier.score(x, labels), classifier.resolutions_

    specific, chosen = error((16, 256), (0, 8))
    shared = min(error((n,), (p,))[0] for n in (16, 256) for p in (0, 8))
    assert chosen == {0: [(16, 0)], 1: [(256, 8)]}
    assert specific <= 1.2 * optimal
    assert specific < shared


@pytest.mark.slow
def test_bursts_are_found_and_training_never_lowers_the_likelihood(random):
    edges = np.cumsum(random.integers([600, 150], [2000, 700], (60, 2)))
    x = lfilter([1], [1, -1.5, 0.9], random.normal(size=edges[-1] + 999))
    for start, end in edges.reshape(-1, 2):
        x[start:end] += lfilter([4], [1, 0.6], random.normal(size=end - start))
    hmm = MultiResolutionHMM(states=2, orders=4).fit([x])
    assert len(hmm.history_) > 2
    assert (np.diff([*hmm.history_, hmm.score([x])]) >= 0).all()

    found = hmm.segment(x)
    assert np.mean(abs(found.start[:, None] - edges).min(axis=0) <= 64) >= 0.95
    assert len(found.start) <= 1.05 * len(edges)
    assert_array_equal(found.start[1:], found.end[:-1])
    posteriors = hmm.posteriors(x)
    assert_allclose(posteriors.sum(axis=1), 1)
    assert (
        np.mean(
            posteriors.argmax(axis=1) == np.repeat(found.state, (found.end - found.start) // 64)
        )
        > 0.98
    )
