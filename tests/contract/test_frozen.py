import copy
import dataclasses
import inspect
import pickle
from dataclasses import dataclass, field
from typing import ClassVar

import pytest

from forgeline.contract.frozen import frozen


@frozen(slots=True)
class Point:
    x: int
    y: int = 0


def _sample(decorate):
    @decorate
    class Sample:
        name: str
        size: int = 4
        notes: list = field(default_factory=list, compare=False, repr=False)
        flag: bool = field(default=False, kw_only=True)
        KIND: ClassVar[str] = "sample"

        def __post_init__(self):
            self.notes.append(self.name)

    return Sample


def _behaviour(cls):
    one = cls("a", flag=True)
    return (
        [(each.name, each.kind) for each in inspect.signature(cls).parameters.values()],
        cls.__match_args__,
        (repr(one), hash(one), dataclasses.asdict(one), cls("b").notes),
        (one == cls("a", 4, ["other"], flag=True), one == cls("a"), one == ("a", 4, True)),
        repr(dataclasses.replace(one, size=5)),
    )


def test_a_class_behaves_as_the_standard_library_would_make_it():
    assert _behaviour(_sample(frozen)) == _behaviour(_sample(dataclass(frozen=True)))


@pytest.mark.parametrize("value", [Point(1), _sample(frozen)("a")], ids=["slots", "plain"])
def test_fields_cannot_change(value):
    name = dataclasses.fields(value)[0].name
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(value, name, 2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        delattr(value, name)


def test_a_value_with_slots_can_be_copied_and_pickled():
    assert pickle.loads(pickle.dumps(Point(1, 2))) == copy.deepcopy(Point(1, 2)) == Point(1, 2)


def test_a_subclass_that_is_used_first_leaves_its_base_alone():
    @frozen
    class Base:
        x: int

    @frozen
    class Derived(Base):
        y: int

    assert (Derived(1, 2).y, Base(1).x) == (2, 1)
    assert Base(1) == Base(1) != Derived(1, 2)
    with pytest.raises(TypeError, match=r"Base.__init__\(\) takes 2"):
        Base(1, 2)


def test_without_eq_a_value_equals_only_itself():
    cls = _sample(frozen(eq=False))
    assert len({cls("a"), cls("a")}) == 2
