"""The process pool for --workers."""

from concurrent.futures import ThreadPoolExecutor

from fastmnl.cli import workers


def test_worker_count_is_capped_on_windows(monkeypatch):
    sizes = []
    monkeypatch.setattr(workers, "ProcessPoolExecutor", lambda size, *_: sizes.append(size) or ThreadPoolExecutor(1))
    monkeypatch.setattr(workers, "sys", type("System", (), {"platform": "win32"}))
    with workers.open_process_pool(200):
        assert sizes == [61]
