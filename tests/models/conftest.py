import numpy as np
import pytest
from scipy.signal import lfilter


@pytest.fixture(scope="session")
def coloured():
    """Makes AR(1) noises of unequal lengths, which take these poles in turn, and their labels."""

    def make(count, seed, poles=(0.6, -0.6), lengths=(2000, 3000)):
        random, labels = np.random.default_rng(seed), np.resize(poles, count)
        sizes = random.integers(*lengths, count)
        noises = zip(labels, map(random.standard_normal, sizes), strict=True)
        return [lfilter([1], [1, -pole], x) for pole, x in noises], labels.astype(str)

    return make
