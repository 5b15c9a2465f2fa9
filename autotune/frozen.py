"""Quicker forms of standard helpers, for the frozen dataclasses that a search makes by the thousand."""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

__all__ = ["cached_property", "frozen", "replace"]

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """As `dataclass(frozen=True)`, but a method is compiled at its first call.

    Compiling all six for every class would take a third of the time of our imports.
    """
    # Given no docstring, `dataclass` would work one out.
    cls.__doc__ = cls.__doc__ or cls.__name__
    dataclass(cls, init=False, repr=False, eq=False)
    for name, write in _WRITERS.items():
        if not vars(cls).get(name):
            setattr(cls, name, _deferred(cls, name, write))
    cls.__setattr__ = cls.__delattr__ = _refuse  # type: ignore[method-assign]
    return cls


def _deferred(cls: type, name: str, write: Callable[[Any], str]) -> Callable[..., Any]:
    def first_call(*arguments: Any, **keywords: Any) -> Any:
        scope = {"fields": {own.name: own for own in fields(cls)}, "MISSING": MISSING}
        exec(f"def {name}{write(cls)}", scope)
        method: Any = scope[name]
        method.__qualname__ = f"{cls.__qualname__}.{name}"
        setattr(cls, name, method)
        return method(*arguments, **keywords)

    return first_call


def _init(cls: Any) -> str:
    parameters, lines = ["self"], ["_state = self.__dict__"]
    for own in fields(cls):
        name = parameter = value = own.name
        if own.default_factory is not MISSING:
            parameter = f"{name}=MISSING"
            value = f"fields[{name!r}].default_factory() if {name} is MISSING else {name}"
        elif own.default is not MISSING:
            parameter = f"{name}=fields[{name!r}].default"
        parameters.append(parameter)
        lines.append(f"_state[{name!r}] = {value}")
    return f"({', '.join(parameters)}): {'; '.join(lines)}"


def _compared(cls: Any, instance: str) -> str:
    return f"({''.join(f'{instance}.{own.name},' for own in fields(cls) if own.compare)})"


def _eq(cls: Any) -> str:
    equal = f"{_compared(cls, 'self')} == {_compared(cls, 'other')}"
    return f"(self, other): return {equal} if other.__class__ is self.__class__ else NotImplemented"


def _hash(cls: Any) -> str:
    return f"(self): return hash({_compared(cls, 'self')})"


def _repr(cls: Any) -> str:
    shown = ", ".join(f"{own.name}={{self.{own.name}!r}}" for own in fields(cls) if own.repr)
    return f"(self): return f'{{type(self).__qualname__}}({shown})'"


def _refuse(instance: object, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change {name!r}")


_WRITERS = {"__init__": _init, "__eq__": _eq, "__hash__": _hash, "__repr__": _repr}

if TYPE_CHECKING:
    from dataclasses import replace
    from functools import cached_property
else:

    def replace(instance, /, **changes):
        """It copies the fields, which is quicker than calling `__init__`."""
        new = object.__new__(type(instance))
        state = new.__dict__
        state.update(instance.__dict__)
        for cached in state.keys() - instance.__dataclass_fields__:
            del state[cached]
        state.update(changes)
        return new

    class cached_property:
        """That of Python 3.11 takes a lock, which is slow, and which a forked child could inherit held."""

        def __init__(self, compute):
            self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._name, self._compute(instance))
