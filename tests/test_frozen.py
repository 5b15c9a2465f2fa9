"""`frozen` against the standard library's frozen dataclasses."""

import dataclasses
import pickle
from dataclasses import FrozenInstanceError, field

import pytest

from autotune.frozen import cached_property, frozen, replace


def classes(decorate):
    @decorate
    class Base:
        name: str
        size: int = 3

    @decorate
    class Derived(Base):
        parts: tuple = field(default_factory=tuple)
        note: str = field(default="", compare=False, repr=False)

    return Base, Derived


@frozen
class Counted:
    items: tuple

    @cached_property
    def count(self):
        return len(self.items)


def observed(decorate):
    Base, Derived = classes(decorate)
    made = [Base("a"), Base("a", 4), Derived("a"), Derived("a", note="n"), Derived(name="a", parts=(1,))]
    return [(repr(one), hash(one), vars(one), [one == other for other in made]) for one in made]


def test_instances_are_made_shown_hashed_and_compared_alike():
    assert observed(frozen) == observed(dataclasses.dataclass(frozen=True))


def test_a_field_is_required_and_cannot_change():
    Base, _ = classes(frozen)
    with pytest.raises(TypeError, match="name"):
        Base()
    with pytest.raises(FrozenInstanceError):
        Base("a").size = 4
    with pytest.raises(FrozenInstanceError):
        del Base("a").size


def test_a_changed_copy_forgets_what_was_cached():
    first = Counted((1, 2))
    assert (first.count, replace(first, items=()).count) == (2, 0)
    assert pickle.loads(pickle.dumps(first)) == first
