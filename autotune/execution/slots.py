"""The argument words of compiled code, by the names of its buffers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.execution.entry import Arguments
from autotune.execution.interface import Interface
from autotune.native.arrays import Array, address

# Stands in for the arrays of a later phase, until the phases before it have run.
_NOT_YET = np.empty(1)


class Slots(Arguments):
    """It keeps no array alive: whoever puts one does, until the code has run."""

    def __init__(self, interface: Interface, extents: Mapping[str, int], checked: bool) -> None:
        count = len(interface.buffers)
        sizes = [0] * count if checked else None
        super().__init__([address(_NOT_YET)] * count, list(extents.values()), interface.threads, sizes)
        self.places = {name: place for place, name in enumerate(interface.buffers)}
        self._first_size = self._layout.sizes.start if checked else None

    def put(self, name: str, array: Array) -> None:
        """A buffer that the code does not use has no slot."""
        if (place := self.places.get(name)) is not None:
            self.words[place] = address(array)
            if self._first_size:
                self.words[self._first_size + place] = array.size

    def put_parts(self, storage: str, arrays: Mapping[str, Array]) -> None:
        for part, array in arrays.items():
            self.put(f"{storage}.{part}", array)
