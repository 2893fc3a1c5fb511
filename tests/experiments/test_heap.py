import gc
import weakref

import pytest

from dmas.experiments.run import heap_set_aside


class Cycle:
    def __init__(self):
        self.itself = self


def test_the_collector_walks_only_what_the_measured_work_makes():
    before = Cycle()
    with heap_set_aside():
        inside = weakref.ref(Cycle())
        assert not any(each is before for each in gc.get_objects())
        gc.collect()
        assert gc.isenabled()
        assert inside() is None


def test_the_heap_is_given_back_when_the_work_fails():
    before = Cycle()
    with pytest.raises(ZeroDivisionError), heap_set_aside():
        raise ZeroDivisionError
    assert any(each is before for each in gc.get_objects())
