import multiprocessing
import os

import joblib
import pytest
from threadpoolctl import threadpool_info

from lvad_ops import cores


@pytest.fixture(autouse=True)
def twelve_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(joblib, "cpu_count", lambda **_: 12)
    monkeypatch.setattr(cores.tempfile, "gettempdir", lambda: tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS")


def task(started):
    with cores.sharing_cores():
        started.set()
        multiprocessing.Event().wait(60)


def test_tasks_side_by_side_share_the_cores_until_one_is_killed():
    fork = multiprocessing.get_context("fork")
    others = []
    for _ in range(2):
        others.append(fork.Process(target=task, args=[started := fork.Event()], daemon=True))
        others[-1].start()
        assert started.wait(60)

    with cores.sharing_cores():
        shares = [cores.usable_cores()]
        assert os.environ["OMP_NUM_THREADS"] == "4"
        for other in others:
            other.kill()
            other.join()
            shares.append(cores.usable_cores())

    assert shares == [4, 6, 12]
    assert "OMP_NUM_THREADS" not in os.environ


def test_a_limit_reaches_the_numerical_libraries():
    import numpy  # noqa: F401

    with cores.sharing_cores(most=3):
        assert cores.usable_cores() == 3
        assert {pool["num_threads"] for pool in threadpool_info()} <= {1, 3}
        assert 3 in {pool["num_threads"] for pool in threadpool_info()}
