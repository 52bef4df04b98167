import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

from fastmnl.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SAVED = ROOT / "tests" / "saved"
PUBLIC_DATA = ROOT.parent / "shared" / "data"


@pytest.fixture
def public_data():
    """The directory of public data sets, which are not part of the project."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip(f"the public data directory {PUBLIC_DATA} does not exist")
    return PUBLIC_DATA


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in an empty directory. Return stdout, parsed if `as_json`, or stderr if `fails`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False, as_json=False):
        with pytest.raises(SystemExit) as exit_info:
            main.run([*map(str, arguments), *["--format", "json"] * as_json])
        captured = capsys.readouterr()
        assert bool(exit_info.value.code) == fails, captured.err
        return captured.err if fails else json.loads(captured.out) if as_json else captured.out

    return run_command


def run_python(script, *arguments, **options):
    """Run `script` in a subprocess that imports this checkout. Return its stdout followed by its stderr."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout + process.stderr
