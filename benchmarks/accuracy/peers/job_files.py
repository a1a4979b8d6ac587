"""The peers' side of a job. They run in environments of their own, as `python PEER.py JOB_FOLDER RESULT.npy`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

DECILES = [level / 10 for level in range(1, 10)]


def read() -> tuple[pd.DataFrame, dict[str, Any]]:
    folder = Path(sys.argv[1])
    return pd.read_parquet(folder / "table.parquet"), json.loads((folder / "facts.json").read_text())


def columns(table: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in table if name.startswith(prefix)]


def write(facts: dict[str, Any], forecasts: list[np.ndarray]) -> None:
    """Each forecast is [step, decile] from its issue time on. Quantiles are sorted, and solar ones kept above zero."""
    kept = [
        forecast[first - known : stop - known]
        for forecast, (known, first, stop) in zip(forecasts, facts["issues"], strict=True)
    ]
    np.save(sys.argv[2], np.sort(np.concatenate(kept), axis=1).clip(facts["floor"], None))
