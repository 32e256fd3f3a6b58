"""The compiler's own `dataclass` behaves as the standard one does."""

import dataclasses
import inspect
import pickle
from dataclasses import FrozenInstanceError, field, replace

import pytest

from autopar.analysis.common import lazy_dataclass


@lazy_dataclass.dataclass(frozen=True)
class Pair:
    first: int
    second: int = 2


@pytest.fixture(params=[dataclasses.dataclass, lazy_dataclass.dataclass], ids=["standard", "lazy"])
def dataclass(request):
    return request.param


def test_fields_take_their_defaults_and_options(dataclass):
    @dataclass(frozen=True)
    class Base:
        x: int
        items: tuple = field(default_factory=tuple)
        note: str = field(default="", compare=False, repr=False, kw_only=True)

    @dataclass(frozen=True)
    class Derived(Base):
        y: int = 5
        total: int = field(init=False)

        def __post_init__(self):
            self.__dict__.update(total=self.x + self.y)

    assert list(inspect.signature(Derived).parameters) == ["x", "items", "y", "note"]
    one = Derived(1, note="one")
    assert repr(one).endswith("Derived(x=1, items=(), y=5, total=6)")
    assert {one} == {Derived(1, (), 5)} and one != Base(1) and one != Derived(2)
    assert replace(one, y=7).total == 8
    assert Derived.__match_args__ == ("x", "items", "y")
    with pytest.raises(FrozenInstanceError):
        one.x = 2
    with pytest.raises(TypeError):
        Derived()


def test_a_mutable_one_has_a_hash_only_by_identity(dataclass):
    class Box:
        __annotations__ = {"items": list}
        items = field(default_factory=list)

    box = dataclass(Box)()
    box.items = [1]
    assert box == Box([1]) and Box().items is not Box().items
    with pytest.raises(TypeError):
        hash(box)
    plain = dataclass(eq=False)(type("Plain", (), {}))
    assert len({plain(), plain()}) == 2


def test_it_pickles():
    assert pickle.loads(pickle.dumps(Pair(1))) == Pair(1, 2)
