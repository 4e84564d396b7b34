"""Trying for PostgreSQL's locks without waiting for them."""

import random
from contextlib import closing

import pytest

from decision.journal.journal import Journal
from decision.journal.store import LockedError


@pytest.fixture
def journals(postgres):
    url = postgres.new_database()
    with closing(Journal(url)) as first, closing(Journal(url)) as second, closing(Journal(url)) as third:
        yield first, second, third


def test_the_error_names_exactly_the_locks_that_others_hold(journals):
    holder, waiter, bystander = journals
    rng = random.Random(0)
    backend = waiter.store.execute("SELECT pg_backend_pid()")
    for turn in range(10):
        # Some of the names have been locked before, and some have not.
        names = [f"old {number}" for number in range(10)] + [f"new {turn} {number}" for number in range(10)]
        held = set(rng.sample(names, 8))
        wanted = set(rng.sample(names, 13))
        with holder.transaction(held):
            with pytest.raises(LockedError) as caught, waiter.transaction(wanted, patience=rng.choice([0, 0.01])):
                pytest.fail("the transaction must not start")
            assert caught.value.names == held & wanted
            with bystander.transaction(wanted - held, patience=0.05):
                bystander.write_heartbeat()
    assert waiter.store.execute("SELECT pg_backend_pid()") == backend


def test_patience_takes_the_locks_and_limits_no_later_wait(journals):
    first, second, _ = journals
    for _ in range(2):
        with first.transaction(["ann"], patience=0.01):
            assert first.store.execute("SHOW lock_timeout") == [("10s",)]
            with pytest.raises(LockedError), second.transaction(["ann"], patience=0):
                pass


def test_a_locked_table_holds_every_name(journals):
    first, second, _ = journals
    with first.transaction():
        first.store.execute("LOCK TABLE locks")
        with pytest.raises(LockedError) as caught, second.transaction(["ann", "bob"], patience=0):
            pass
    assert caught.value.names == {"ann", "bob"}
    with second.transaction(["ann"], patience=0):
        second.write_heartbeat()
