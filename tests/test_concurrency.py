from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.concurrency import chunked_map, threaded_map

pytestmark = pytest.mark.parametrize("in_threads", [threaded_map, chunked_map])


@given(items=st.lists(st.integers(), max_size=70), threads=st.integers(1, 4))
def test_results_keep_their_order(in_threads, items, threads):
    assert list(in_threads(str, items, threads=threads)) == list(map(str, items))


def test_an_endless_input_is_read_only_a_little_ahead(in_threads):
    numbers = count()

    assert next(in_threads(str, numbers, threads=2)) == "0"
    assert next(numbers) <= 40


def test_an_error_reaches_the_caller(in_threads):
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda number: 1 / (number - 20), count(), threads=2))
