"""Quicker forms of two standard helpers, for the frozen dataclasses that a search makes by the thousand."""

from typing import TYPE_CHECKING

__all__ = ["cached_property", "replace"]

if TYPE_CHECKING:
    from dataclasses import replace
    from functools import cached_property
else:

    def replace(instance, /, **changes):
        """It copies the fields, which is quicker than calling `__init__`."""
        new = object.__new__(type(instance))
        vars(new).update({name: getattr(instance, name) for name in instance.__dataclass_fields__}, **changes)
        return new

    class cached_property:
        """That of Python 3.11 takes a lock, which is slow, and which a forked child could inherit held."""

        def __init__(self, compute):
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
