"""State archives in file objects and pipes."""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastmnl import InputTypeError, StateFileError
from fastmnl.io.state.archive import load_state, save_state

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses pipes, owners and fork")


def save_example(target):
    save_state(target, "toy", 1, {"a": 1}, {"x": np.arange(3)})


def check_saved(source):
    with load_state(source, "toy", 1) as saved:
        assert saved.fields == {"a": 1}
        assert saved.arrays["x"].tolist() == [0, 1, 2]


def test_state_round_trips_through_file_objects(tmp_path):
    buffer = io.BytesIO()
    save_example(buffer)
    with pytest.raises(StateFileError, match=r"seek\(0\)"):
        check_saved(buffer)
    buffer.seek(0)
    check_saved(buffer)
    with open(tmp_path / "appended", "ab") as file:
        save_example(file)
    check_saved(tmp_path / "appended")
    for invalid_file in (io.StringIO(), 3, None):
        for action in (save_example, check_saved):
            with pytest.raises(InputTypeError, match="binary mode"):
                action(invalid_file)


def test_state_round_trips_through_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(check_saved, pipe)
        save_example(pipe)
        reader.result()
    assert pipe.is_fifo()
