"""Ctrl-C stays Ctrl-C while a query runs."""

import signal

import pytest

from lvad_ops.storage.tables import Workspace


def test_ctrl_c_in_a_query_is_a_keyboard_interrupt():
    def long_query():
        with Workspace() as db:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            db.value("SELECT sum(hash(i)) FROM range(1000000000) numbers(i)")

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            long_query()
    finally:
        signal.signal(signal.SIGALRM, previous)
