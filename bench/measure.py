"""Measure time and memory, and format the results."""

import ctypes
import gc
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

_SLOW_CALL_SECONDS = 1


def format_seconds(duration):
    """Format `duration` with three significant digits, in s, ms, µs or ns."""
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if duration >= scale * 0.9995:
            return f"{duration / scale:.3g} {unit}"
    return f"{duration * 1e9:.3g} ns"


def format_ratio(ratio):
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def format_family(family):
    """Return the table label of an instance generator: "six features" for `draw_six_features`."""
    return family.__name__.removeprefix("draw_").replace("_", " ")


def time_call(function, *arguments, **options):
    """Call `function` once. Return its result and the elapsed seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def measure_median_times(*functions, min_seconds=0.3, min_call_count=3):
    """Return the median seconds per call of each function after one warm-up call, as pytest-benchmark does.

    The calls are interleaved, so that a drift in the machine's speed affects all functions equally.
    """
    if sum(time_call(function)[1] for function in functions) > _SLOW_CALL_SECONDS:
        min_call_count = 1
    durations = [[] for _ in functions]
    deadline = time.perf_counter() + min_seconds
    while len(durations[0]) < min_call_count or time.perf_counter() < deadline:
        for function, function_durations in zip(functions, durations, strict=True):
            # `time_call` would add its argument unpacking to calls that take a microsecond.
            start = time.perf_counter()
            function()
            function_durations.append(time.perf_counter() - start)
    return list(map(statistics.median, durations))


def measure_median_time(function, **options):
    return measure_median_times(function, **options)[0]


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True, **options)


def run_command(*arguments, **options):
    return run_python("-m", "fastmnl", *arguments, **options)


def _read_memory_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


class MemoryMeter:
    """The peak resident memory that this process has added since the last `reset`, on Linux."""

    def reset(self):
        """Return free memory to the system and clear the peak. It can be the `setup` of `benchmark_call`."""
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        self._initial_bytes = _read_memory_bytes("VmRSS")
        return ()

    def read_added_bytes(self):
        return _read_memory_bytes("VmHWM") - self._initial_bytes
