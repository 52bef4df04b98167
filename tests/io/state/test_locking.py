"""Concurrent updates of a state file."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastmnl
from tests._utils.test_files import requires_root, run_in_child_process


@pytest.fixture(autouse=True)
def state_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fastmnl.Experiment([9, 8, 7], capacity=2, budget=500).save("test.npz")


def tell_one_offer(path="test.npz"):
    with fastmnl.updating(fastmnl.Experiment, path) as experiment:
        experiment.tell([0], [1], 1)


def test_concurrent_updates_are_serialized_and_remove_lock_file():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: tell_one_offer(), range(24)))
    assert fastmnl.Experiment.load("test.npz").customers == 48
    assert sorted(os.listdir()) == ["test.npz"]


@requires_root
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_lock_requires_only_write_permission_on_state():
    group = 4321

    def run_as_group_member(function):
        def drop_privileges_and_run():
            signal.alarm(20)
            # The ancestors of pytest's temporary directory are inaccessible to other users.
            os.chroot(".")
            os.setgroups([group])
            os.setuid(1234)
            os.umask(0o077)
            function()

        return run_in_child_process(drop_privileges_and_run)

    def assert_permission_error():
        with pytest.raises(PermissionError):
            tell_one_offer()

    tell_one_offer()
    Path().chmod(0o777)
    os.chown("test.npz", 0, group)
    Path(".test.npz.lock").touch(0o644)
    Path("test.npz").chmod(0o640)
    assert run_as_group_member(assert_permission_error) == 0
    Path("test.npz").chmod(0o660)
    assert run_as_group_member(tell_one_offer) == 0
    assert fastmnl.Experiment.load("test.npz").customers == 4
    assert (Path("test.npz").stat().st_gid, Path("test.npz").stat().st_mode & 0o777) == (group, 0o660)
