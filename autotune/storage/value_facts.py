"""What a sparse operand's values allow: smaller forms, and storing one triangle."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.frozen import cached_property, frozen
from autotune.language.kernel import Kernel
from autotune.storage.checking import Checked
from autotune.storage.packed import Packed
from autotune.storage.value_forms import CONSTANT, FORMS, fits
from autotune.storage.values import DType

_SAMPLE = 1024
_PROBES = 32


@frozen
class ValueFacts:
    """Each is found when it is first asked for."""

    source: Packed
    dtype: DType

    @staticmethod
    def of_first(kernel: Kernel, operands: Mapping[str, Checked]) -> ValueFacts | None:
        """Of the kernel's first sparse input, if that comes in levels."""
        source = operands.get(tensor := next(iter(kernel.sparse_inputs), ""))
        return ValueFacts(source, kernel.type_of(tensor).numpy) if isinstance(source, Packed) else None

    def __repr__(self) -> str:
        """All that a plan takes from the values, so it serves in a key."""
        return f"{self.forms}, {self.look_symmetric}"

    @cached_property
    def forms(self) -> list[str]:
        """The quickest that holds them exactly. Not every format takes a constant, so that has a second."""
        values = self.source.arrays["values"].astype(self.dtype, copy=False)
        sample = values[:: 1 + len(values) // _SAMPLE]
        fitting = (form for form in FORMS if fits(sample, form) and fits(values, form))
        first = next(fitting, None)
        return list(filter(None, [first, next(fitting, None) if first == CONSTANT else None]))

    @cached_property
    def look_symmetric(self) -> bool:
        """Whether a few entries, spread over the matrix, each have their mirror image."""
        source = self.source
        if source.format.kinds != ("dense", "compressed") or len(set(source.shape)) > 1:
            return False
        pos, crd, values = (source.arrays[name] for name in ("pos1", "crd1", "values"))
        for at in np.linspace(0, len(crd) - 1, min(_PROBES, len(crd))).astype(pos.dtype):
            row, column = np.searchsorted(pos, at, "right") - 1, int(crd[at])
            begin, end = int(pos[column]), int(pos[column + 1])
            mirror = begin + int(np.searchsorted(crd[begin:end], row))
            if mirror == end or crd[mirror] != row or values[mirror] != values[at]:
                return False
        return True
