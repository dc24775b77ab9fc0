import io

import numpy as np
import pandas as pd
import pytest

from fbops.bench import nab
from fbops.features import anomaly_score

HTM_CORE = 63.1


@pytest.fixture(scope="module")
def files(real_data):
    return nab.read_archive(real_data / "nab/nab.tar.xz")


@pytest.fixture(scope="module")
def corpus(files):
    return nab.labelled_series(files)


def test_the_scorer_reproduces_numentas_published_scores(files, corpus):
    def table(name):
        return pd.read_csv(io.BytesIO(files[name]))

    published = table("results/numenta/numenta_standard_scores.csv").set_index("File")
    found = {}
    for series in corpus:
        name = "results/numenta/" + series.name.replace("/", "/numenta_")
        if name in files:
            scores, threshold = table(name)["anomaly_score"], published["Threshold"][series.name]
            found[series.name] = nab.series_score(series, scores.to_numpy(), threshold)
    assert len(found) == 7
    assert found == pytest.approx(published["Score"][list(found)].to_dict(), abs=1e-10)


def test_the_standard_score_takes_the_best_of_all_thresholds():
    random = np.random.default_rng(0)
    labels = (((60, 79), (150, 169)), (), ((100, 139),))
    corpus = [nab.Series("", np.arange(200), np.zeros(200), windows) for windows in labels]
    scores = [random.integers(0, 400, 200) // 3 / 1.0 for _ in corpus]

    def total(threshold):
        return sum(nab.series_score(*pair, threshold) for pair in zip(corpus, scores, strict=True))

    best = max(np.unique(scores), key=total)
    assert nab.standard_score(corpus, scores) == pytest.approx((100 * (total(best) + 3) / 6, best))
    perfect = [np.isin(range(200), [first for first, _ in windows]) * 1.0 for windows in labels]
    assert nab.standard_score(corpus, perfect) == pytest.approx((100, 1))


def test_the_default_settings_pass_htm_core(corpus):
    assert len(corpus) == 58
    scores = anomaly_score([s.values for s in corpus], [s.timestamps for s in corpus])
    assert nab.standard_score(corpus, scores)[0] > HTM_CORE


def test_the_temporal_memory_passes_it_without_novelty(corpus):
    scores = anomaly_score([series.values for series in corpus], evidence="memory")
    assert nab.standard_score(corpus, scores)[0] > HTM_CORE
