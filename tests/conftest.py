import os

import pytest
from hypothesis import HealthCheck, settings

from crcx._input import threads
from crcx._solver import sources
from crcx_ext import kernels

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "crcx", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("crcx")


@pytest.fixture(params=kernels.cpu_paths())
def cpu_path(request):
    kernels.use_cpu_path(request.param)
    yield request.param
    kernels.use_cpu_path(kernels.cpu_paths()[0])


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes small input take the road of large input: many chunks, pilots, threads, pieces and coarse tallies."""
    monkeypatch.setattr(threads, "CHUNK", 128)
    monkeypatch.setattr(sources, "PILOT_STRIDE", 11)
    monkeypatch.setattr(sources, "LARGE_PILOT_STRIDE", 7)
    monkeypatch.setattr(sources, "LEAST_LIMIT", 8)
    monkeypatch.setattr(sources, "COST_AN_EVENT", 128)
    usual = kernels.use_sizes(
        piece_events=4, most_pieces=400, task_events=8, run_events=1, block_events=64, stretch_items=70
    )
    yield
    kernels.use_sizes(**usual)
