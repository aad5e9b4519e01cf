import threading
import time
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.images.memory import Budget


@given(st.lists(st.integers(0, 150), max_size=30))
def test_threads_stay_within_a_budget_unless_one_is_alone(sizes):
    budget, held, lock = Budget(100), [], threading.Lock()

    def hold(size):
        with budget.reserve(size):
            with lock:
                held.append(size)
                fits = sum(held) <= 100 or sum(held) == max(held)
            time.sleep(0.001)
            with lock:
                held.remove(size)
        return fits

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(hold, sizes))
