import gc
import types
import weakref

import numpy as np
import pytest
from runtime_samples import ones, scaling

import dotfuse
from dotfuse.runtime.dispatch import ABSENT, Attribute, Dispatcher, Item, Result


class Thing:
    pass


def dispatching(*examples, dtype="f32", **settings):
    """Gives a function that tells whether a call runs natively."""
    dispatcher = Dispatcher(lambda *_, **__: None)
    assert dispatcher.add(examples, scaling(dtype), returns=Result(0), **settings)

    def hits(*arguments, **keywords):
        if (result := dispatcher.call(*arguments, **keywords)) is not None:
            np.testing.assert_array_equal(result, arguments[0] * arguments[1], strict=True)
        return result is not None

    assert hits(*examples)
    return hits


OTHERS = {
    "shape": ones(5),
    "rank": ones(4, 1),
    "dtype": np.ones(4, np.int32),
    "strides": ones(8)[::2],
    "byte order": ones(4).astype(np.dtype("f4").newbyteorder()),
    "alignment": np.zeros(17, np.uint8)[1:].view(np.float32),
    "subclass": np.ma.ones(4, np.float32),
    "list": [1.0] * 4,
}


@pytest.mark.parametrize("difference", OTHERS)
def test_another_kind_of_array_misses(difference):
    assert not dispatching(ones(4), 2.0)(OTHERS[difference], 2.0)


def test_other_arguments_and_thread_counts_miss(set_threads):
    hits, x = dispatching(ones(4), 2.0), ones(4)
    assert hits(x * 7, -0.1)
    assert not any([hits(x), hits(x, 2.0, 2.0), hits(x, 2.0, key=1), hits(x, 2), hits(x, np.float64(2)), hits()])
    set_threads(dotfuse.get_num_threads() + 1)
    assert not hits(x, 2.0)


def test_integers_must_fit():
    x = np.ones(4, np.uint8)
    hits, narrow = dispatching(x, 2, dtype="u8"), dispatching(x, 2, dtype="u8", ranges={1: (1, 3)})
    assert [hits(x, number) for number in (0, 255, 256, -1, 2**64 + 1, True)] == [True] * 2 + [False] * 4
    assert [narrow(x, number) for number in range(5)] == [False, True, True, True, False]


@pytest.mark.parametrize(("value", "others"), [(0.0, [-0.0, 0, False]), (1, [1.0, True, 2]), (None, [0, Thing()])])
def test_an_argument_that_feeds_nothing_is_guarded_by_type_and_bits(value, others):
    hits = dispatching(ones(4), 2.0, value)
    assert not any(hits(ones(4), 2.0, other) for other in others)


def test_an_object_is_not_kept_alive_nor_mistaken_for_its_successor():
    thing, dispatcher = Thing(), Dispatcher(lambda *_: None)
    dispatcher.add((ones(4), 2.0, thing), scaling())
    del thing
    assert len(dispatcher) == 0
    assert dispatcher.call(ones(4), 2.0, Thing()) is None


def test_pairs_of_addresses():
    x, y = ones(4), ones(4)
    assert not dispatching(x, 2.0, x, same=[(0, 2)])(x, 2.0, y)
    assert not dispatching(x, 2.0, y, distinct=[(0, 2)])(x, 2.0, x[:])


@pytest.mark.parametrize("name", ["cell_contents", "__code__", "__defaults__", "__kwdefaults__", "plain"])
def test_a_changed_attribute_misses(name):
    def function(a=1, *, b=2):
        pass

    function.plain = Thing()
    holder = types.CellType(Thing()) if name == "cell_contents" else function
    hits = dispatching(ones(4), 2.0, watches=[Attribute(holder, name, getattr(holder, name))])
    setattr(holder, name, {"__code__": ones.__code__, "__defaults__": (3,)}.get(name, {}))
    assert not hits(ones(4), 2.0)


def test_a_changed_item_misses():
    names = {"present": Thing()}
    hits = dispatching(ones(4), 2.0, watches=[Item(names, "present", names["present"]), Item(names, "absent", ABSENT)])
    names["absent"] = None
    assert not hits(ones(4), 2.0)
    del names["absent"]
    assert hits(ones(4), 2.0)
    del names["present"]
    assert not hits(ones(4), 2.0)


def test_a_written_array_must_be_writeable_and_overlap_is_handled():
    x, out = np.arange(101.0), np.empty(100)
    for _ in range(2):
        dotfuse.add(x[:-1], 1.0, out=out)
    dotfuse.add(x[:-1], 1.0, out=x[1:])
    np.testing.assert_array_equal(x[1:], out)
    out.flags.writeable = False
    with pytest.raises(dotfuse.DotfuseError, match="read-only"):
        dotfuse.add(x[:-1], 1.0, out=out)


def test_the_oldest_entries_go_first():
    dispatcher, routine = Dispatcher(lambda *_: None, capacity=3), scaling()
    for number in range(10):
        dispatcher.add((ones(4), 2.0, number), routine)
    assert [number for number in range(10) if dispatcher.call(ones(4), 2.0, number)] == [7, 8, 9]


def test_a_dispatcher_in_a_cycle_is_collected():
    owner = Thing()
    owner.dispatcher = Dispatcher(owner.__eq__)
    owner.dispatcher.add((ones(4), 2.0), scaling(), finish=owner.__eq__)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


def test_a_routine_converts_what_it_can_and_refuses_the_rest():
    routine, two = scaling(), np.float32(2)
    for name in ("strides", "byte order", "alignment"):
        np.testing.assert_array_equal(routine.call(OTHERS[name], two)[0], OTHERS[name] * 2)
    for name in ("shape", "rank", "dtype", "subclass", "list"):
        with pytest.raises(dotfuse.DotfuseError):
            routine.call(OTHERS[name], two)
