"""Atomic writes preserve links, pipes, owners and modes, and leave no temporary file."""

import errno
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastmnl._utils import files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses pipes, owners and fork")
requires_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can act as another user"
)


def write_file(path, content=b"new"):
    with files.write_atomically(path) as file:
        file.write(content)


def run_in_child_process(function):
    """Run `function` in a forked process, and return its exit code."""
    child = os.fork()
    if not child:
        try:
            function()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_write_to_descriptor_path_appends(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"before ")
        (tmp_path / "link").symlink_to(f"/dev/fd/{log.fileno()}")
        write_file(tmp_path / "link")
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before new after"


def test_write_preserves_symlink_and_mode(tmp_path):
    target = tmp_path / ("long" * 63)
    (tmp_path / "link").symlink_to(target.name)
    write_file(tmp_path / "link", b"old")
    target.chmod(0o640)
    write_file(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert len(os.listdir(tmp_path)) == 2


@requires_root
def test_write_preserves_owner_and_group(tmp_path):
    write_file(path := tmp_path / "file")
    os.chown(path, 1234, 4321)
    write_file(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 4321)


def test_directory_is_synced_after_file(tmp_path, monkeypatch):
    synced_inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_inodes.append(os.fstat(descriptor).st_ino))
    write_file(tmp_path / "file")
    assert synced_inodes == [(tmp_path / "file").stat().st_ino, tmp_path.stat().st_ino]


@pytest.mark.parametrize("system_call", ["fsync", "replace"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killed_write_preserves_previous_content(tmp_path, system_call):
    def exit_during_write():
        setattr(os, system_call, lambda *_: os._exit(9))
        write_file(path)

    write_file(path := tmp_path / "file", b"old")
    assert run_in_child_process(exit_during_write) == 9
    assert path.read_bytes() == b"old"
    write_file(path)
    assert path.read_bytes() == b"new"


def test_failed_write_removes_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_file(path := tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        write_file(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"old")


def test_new_file_mode_follows_umask(tmp_path):
    (tmp_path / "expected").touch()
    write_file(tmp_path / "file")
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "expected").stat().st_mode


def test_concurrent_writes_are_atomic(tmp_path):
    contents = [bytes([writer]) * 50_000 for writer in range(60)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: write_file(tmp_path / "file", content), contents))
    assert (tmp_path / "file").read_bytes() in contents
    assert os.listdir(tmp_path) == ["file"]
