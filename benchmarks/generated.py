"""Seeded data matrices, of kinds that SuiteSparse lacks."""

from typing import Any

import numpy as np
from scipy import sparse


def counts_of_words() -> Any:
    """50,000 documents of log-normal lengths, over 9,000 words with Zipf's frequencies."""
    random = np.random.default_rng(0)
    lengths, frequencies = random.lognormal(4, 0.6, 50_000).astype(int), 1 / np.arange(10, 9010)
    words = random.choice(9000, lengths.sum(), p=random.permutation(frequencies / frequencies.sum()))
    return _with_columns(lengths, words, 9000)


def tf_idf(counts: Any) -> Any:
    weights = counts * np.log(counts.shape[0] / (1 + counts.count_nonzero(axis=0)))
    return sparse.csr_array(weights / np.sqrt((weights**2).sum(axis=1))[:, None])


def eight_features_a_row() -> Any:
    random = np.random.default_rng(0)
    features = _with_columns(np.full(500_000, 8), random.integers(20_000, size=4_000_000), 20_000)
    features.data = random.random(features.nnz)
    return features


def _with_columns(lengths: np.ndarray, columns: np.ndarray, width: int) -> Any:
    rows = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns.astype(np.int32))), (len(lengths), width))
