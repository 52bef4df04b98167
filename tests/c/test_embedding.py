"""The C library, called from csrc/example.c and through ctypes."""

import ctypes
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastmnl
from fastmnl.c.build import build_c
from tests.conftest import ROOT
from tests.optimization.random_problems import generate_constrained_problems
from tests.support import catalogs
from tests.support.rankings import draw_ranking_problem, enumerate_rankings


def check_example(program):
    """Compare the compiled csrc/example.c with `optimize` on random inputs."""
    rng = np.random.default_rng(0)
    for family in catalogs.FAMILIES * 4:
        revenues, weights = family(rng, int(rng.choice([1, 9, 300, 3000])))
        revenues = revenues * rng.choice([1, 1e200])
        weights = weights * rng.choice([1, 1e-290])
        capacity = int(rng.choice([0, 1, 10, 5000]))
        numbers = [revenues.size, capacity, *np.column_stack([revenues, weights]).ravel().tolist()]
        revenue, *items = subprocess.check_output([program], input=" ".join(map(str, numbers)), text=True).split()
        best = fastmnl.optimize(revenues, weights, capacity)
        assert float(revenue) == pytest.approx(best.revenue, rel=1e-12, abs=0)
        assert family is catalogs.draw_geometric or list(map(int, items)) == best.items.tolist()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_library_matches_optimize_and_validates_arguments(tmp_path):
    shared, static, _ = build_c(tmp_path)
    subprocess.run(
        ["cc", "-Wall", "-Werror", ROOT / "csrc/example.c", "-I.", static, "-o", "example"], cwd=tmp_path, check=True
    )
    check_example(tmp_path / "example")
    undefined = subprocess.check_output(["nm", "-u", static], text=True).split()
    assert {name.strip("_") for name in undefined[1:]} <= {"U", "memset", "memcpy", "memmove", "GLOBAL_OFFSET_TABLE"}

    library = ctypes.CDLL(str(shared))
    int64_type = ctypes.c_int64
    address = ctypes.c_void_p
    library.fastmnl_workspace_bytes.argtypes = [int64_type] * 2
    library.fastmnl_workspace_bytes.restype = ctypes.c_size_t
    library.fastmnl_optimize.argtypes = [address, address, int64_type, int64_type, *[address] * 4]
    revenues, weights = catalogs.draw_tied(np.random.default_rng(1), 20_000)

    def solve(revenues=revenues, weights=weights, item_count=20_000, capacity=50, offset=0):
        words = library.fastmnl_workspace_bytes(20_000, 50) // 8
        workspace = np.full(words + 9, -1)
        items = np.full(51, -1)
        size = np.ones(1, int)
        revenue = np.ones(1)
        inputs = (None if values is None else values.ctypes.data for values in (revenues, weights))
        outputs = (values.ctypes.data for values in (items, size, revenue))
        status = library.fastmnl_optimize(*inputs, item_count, capacity, workspace.ctypes.data + offset, *outputs)
        assert (workspace[words:] == -1).all()
        assert items[50] == -1
        return status, items[: size[0]].tolist()

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: solve(), range(200)))
    assert results == [(0, fastmnl.optimize(revenues, weights, 50).items.tolist())] * 200
    invalid_results = [
        solve(item_count=-1),
        solve(capacity=-1),
        solve(weights=None),
        solve(offset=3),
        solve(revenues * np.inf),
        solve(weights=-weights),
    ]
    assert invalid_results == [(status, []) for status in (1, 1, 1, 1, 2, 3)]
    assert library.fastmnl_workspace_bytes(-1, 1) == 0
    revenue = np.ones(1)
    assert library.fastmnl_optimize(None, None, 0, 0, None, None, None, revenue.ctypes.data) == 1
    assert revenue[0] == 0
    assert "SONAME" in subprocess.check_output(["objdump", "-p", shared], text=True) or sys.platform != "linux"
    check_constraints_in_c(library)
    check_rankings_in_c(library)


def pack_constraints(available=None, include=(), groups=None, group_limits=(), min_size=0):
    """Return a `struct fastmnl_constraints`, and the arrays that it points to."""
    fields = [(available, np.uint8), (include, np.int64), (groups, np.int64), (group_limits, np.int64)]
    arrays = [None if values is None else np.array(values, dtype) for values, dtype in fields]
    addresses = [0 if array is None else array.ctypes.data for array in arrays]
    return np.array([*addresses[:2], len(include), *addresses[2:], len(group_limits), min_size]), arrays


def check_rankings_in_c(library):
    address, count = ctypes.c_void_p, ctypes.c_int64
    library.fastmnl_ranking_workspace_bytes.argtypes = [count] * 3
    library.fastmnl_ranking_workspace_bytes.restype = ctypes.c_size_t
    library.fastmnl_optimize_ranking.argtypes = [address, address, count, address, count, *[address] * 5]

    def solve(revenues, weights, effects, **options):
        revenues, weights, effects = (np.array(values, float) for values in (revenues, weights, effects))
        constraints, _field_arrays = pack_constraints(**options)
        words = library.fastmnl_ranking_workspace_bytes(revenues.size, effects.size, constraints[5]) // 8
        workspace = np.full(words + 9, -1)
        ranking = np.full(min(effects.size, revenues.size) + 1, -1)
        size, revenue = np.ones(1, int), np.ones(1)
        status = library.fastmnl_optimize_ranking(
            *(revenues.ctypes.data, weights.ctypes.data, revenues.size, effects.ctypes.data, effects.size),
            constraints.ctypes.data if options else None,
            *(values.ctypes.data for values in (workspace, ranking, size, revenue)),
        )
        assert (workspace[words:] == -1).all()
        assert ranking[-1] == -1
        return status, tuple(ranking[: size[0]]), revenue[0]

    rng = np.random.default_rng(2)
    for _ in range(300):
        revenues, weights, effects, options = draw_ranking_problem(rng)
        options.pop("capacity", None)
        feasible = enumerate_rankings(revenues, weights, effects, **options)
        scale = rng.choice([1, 1e200]) if effects.all() else 1
        status, ranking, revenue = solve(revenues * scale, weights, effects, **options)
        assert status == (0 if feasible else 6)
        if feasible:
            assert [feasible[ranking], revenue / scale] == pytest.approx([max(feasible.values())] * 2, abs=1e-11)
    revenues, weights = catalogs.draw_retail(rng, 5000)
    effects = rng.random(50)
    assert solve(revenues, weights, effects)[1] == tuple(
        fastmnl.optimize(revenues, weights, position_effects=effects).ranking
    )
    assert solve([], [], [1]) == (0, (), 0)
    for effects in ([], [1, -1], [np.nan], [1e10]):
        assert solve([1], [1], effects) == (7, (), 0)
    assert solve([1, 2], [1e300, 1], [1, 0], include=[0]) == (7, (), 0)


def check_constraints_in_c(library):
    int64_type = ctypes.c_int64
    library.fastmnl_constrained_workspace_bytes.argtypes = [int64_type] * 3
    library.fastmnl_constrained_workspace_bytes.restype = ctypes.c_size_t
    library.fastmnl_optimize_constrained.argtypes = [
        *[ctypes.c_void_p] * 2,
        int64_type,
        int64_type,
        *[ctypes.c_void_p] * 5,
    ]

    def solve(revenues, weights, capacity, **options):
        arrays = [np.array(values, float) for values in (revenues, weights)]
        addresses = [array.ctypes.data for array in arrays]
        constraints, _field_arrays = pack_constraints(**options)
        words = library.fastmnl_constrained_workspace_bytes(len(revenues), capacity, constraints[5]) // 8
        workspace = np.full(words + 9, -1)
        items = np.full(min(capacity, len(revenues)) + 1, -1)
        size = np.ones(1, int)
        revenue = np.ones(1)
        others = (values.ctypes.data for values in (constraints, workspace, items, size, revenue))
        status = library.fastmnl_optimize_constrained(addresses[0], addresses[1], len(revenues), capacity, *others)
        assert (workspace[words:] == -1).all()
        assert items[-1] == -1
        return status, items[: size[0]].tolist(), revenue[0]

    for revenues, weights, capacity, options, best in generate_constrained_problems(400):
        expected = (0, best.items.tolist(), pytest.approx(best.revenue, rel=1e-12, abs=0)) if best else (6, [], 0)
        assert solve(revenues, weights, capacity, **options) == expected
    for status, options in [
        (1, {"min_size": -1}),
        (1, {"groups": [0, 0, 0]}),
        (1, {"group_limits": [1]}),
        (4, {"include": [3]}),
        (4, {"include": [-1]}),
        (4, {"include": [1, 1]}),
        (5, {"groups": [0, 0, 1], "group_limits": [1]}),
        (5, {"groups": [0, 0, 0], "group_limits": [-1]}),
        (6, {"include": [2, 0, 1]}),
        (6, {"include": [0], "available": [0, 1, 1]}),
        (6, {"include": [0, 1], "groups": [0, 0, 0], "group_limits": [1]}),
        (6, {"min_size": 3}),
    ]:
        assert solve([3, 2, 1], [1, 1, 1], 2, **options) == (status, [], 0)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_build_c_rejects_unknown_cpu(cli):
    assert "cpu is 'abacus'" in cli("build-c", "build", "--cpu", "abacus", fails=True)
