"""The reordered level: every row once, in an order that keeps rows with common columns close together."""

from __future__ import annotations

import numpy as np

from autotune.levels.grouped import Grouped
from autotune.native.arrays import Array


class Reordered(Grouped):
    """A square matrix goes in reverse Cuthill-McKee order, and any other by each row's middle column."""

    window = None

    def row_order(self, lengths: Array, columns: Array) -> Array:
        starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        if not len(columns):
            return np.arange(self.extent)
        if self.extent != self.tensor.levels[1].extent:
            return np.argsort(
                columns[np.minimum((starts[:-1] + starts[1:]) // 2, len(columns) - 1)], kind="stable"
            )
        from scipy.sparse import csgraph, csr_array

        pattern = csr_array(
            (np.ones(len(columns), bool), columns.astype(np.int64), starts), shape=(self.extent,) * 2
        )
        return csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=False).astype(np.int64)
