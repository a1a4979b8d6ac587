"""Seeded synthetic plants, and a stopwatch for whole processes."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

import synthetic
from commands import WATTCAST, Served, environment, eventually

__all__ = ["END", "ONE_THREAD", "WATTCAST", "Served", "environment", "eventually", "measure", "plant", "show"]

END = pd.Timestamp("2024-06-01")
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def plant(
    folder: Path, name: str, days: int, step: str = "1h", seed: int = 0, end: pd.Timestamp = END, **settings: Any
) -> Path:
    """A site file with a weather forecast that runs two days past the readings, which stop at `end`."""
    folder.mkdir(parents=True, exist_ok=True)
    frame = synthetic.solar(end - pd.Timedelta(days=days), days + 2, step, seed=seed)
    frame.loc[frame["time"] >= end.tz_localize("UTC"), "power"] = None
    inputs = [synthetic.weather("forecast", ghi="ghi_forecast")]
    return synthetic.write_site(
        folder,
        frame.round({"power": 3, "ghi": 1, "ghi_forecast": 1}),
        **{"name": name, "inputs": inputs, "models": ["ensemble"]} | settings,
    )


def measure(*command: Any, env: dict[str, str] | None = None) -> tuple[float, float]:
    """Seconds from start to exit, and the peak MB of its largest process."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def show(results: dict[str, list[tuple[float, float]]]) -> None:
    """Each entry holds a small input's seconds and MB, then a large one's."""
    table = pd.DataFrame(
        [[*small, *large] for small, large in results.values()],
        list(results),
        ["small s", "small MB", "large s", "large MB"],
    )
    print(table.assign(ratio=table["large s"] / table["small s"]).round(2).to_string())
