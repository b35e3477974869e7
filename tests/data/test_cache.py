import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from timl_dist.data.cache import ChunkCache


@given(st.integers(1, 5), st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 9), unique=True))))
def test_it_gives_the_chunks_asked_for_and_stays_within_its_capacity(capacity, calls):
    cache = ChunkCache(lambda number: -number, capacity, 2)
    for is_read, numbers in calls:
        if is_read:
            assert list(cache.each(numbers)) == [-number for number in numbers]
        else:
            cache.request(numbers)
        assert len(cache._chunks) <= capacity


def test_a_request_returns_before_its_chunk_has_come_and_loads_it_once():
    go, loaded = threading.Event(), []
    cache = ChunkCache(lambda number: go.wait(60) and loaded.append(number), 4, 1)
    cache.request([7])
    assert not loaded
    go.set()
    list(cache.each([7]))
    assert loaded == [7]


def test_a_failed_load_is_tried_again():
    divisors = iter([0, 1])
    cache = ChunkCache(lambda number: number / next(divisors), 4, 1)
    with pytest.raises(ZeroDivisionError):
        list(cache.each([3]))
    assert list(cache.each([3])) == [3]
