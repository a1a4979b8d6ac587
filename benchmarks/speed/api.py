"""The API's answers with a year of 15-minute issues in the archive, over HTTP.

usage: python benchmarks/speed/api.py
"""

import tempfile
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
from workloads import END, Served, plant

ISSUES = pd.date_range(end=END, periods=365 * 96, freq="15min", tz="UTC")
ROUNDS = 30


def fill(archive: Path) -> None:
    """With the one real forecast, moved to each issue time."""
    (path,) = archive.rglob("*.parquet")
    filed = pyarrow.parquet.read_table(path)
    for issued in ISSUES[:-1]:
        moved, shift = filed, pa.scalar(issued - ISSUES[-1], pa.duration("s"))
        for name in ("issued_at", "time"):
            moved = moved.set_column(moved.schema.get_field_index(name), name, pyarrow.compute.add(filed[name], shift))
        (archive / f"{issued:%F}").mkdir(exist_ok=True)
        pyarrow.parquet.write_table(moved, archive / f"{issued:%F/%H%M%S}-001.parquet")


with tempfile.TemporaryDirectory() as temporary, Served(Path(temporary)) as served:
    site = plant(served.folder, "plant", 150, "15min", forecast={"issue": "*/15 * * * *", "covers": "4h"})
    served.run("train", site)
    served.run("forecast", site, "--at", ISSUES[-1].isoformat())
    fill(served.folder / "workspace/archive/plant")

    # Each round asks for other issues, so that they do not come from the server's cache.
    times = [time.tz_convert("Europe/Berlin") for time in ISSUES[500::1000][:ROUNDS]]
    hour, forecast = pd.Timedelta("45min"), "/api/sites/plant/forecast"
    requests = {
        "/api/sites": [("/api/sites", {})] * ROUNDS,
        "the newest forecast": [(forecast, {})] * ROUNDS,
        "as CSV": [(forecast, {"format": "csv"})] * ROUNDS,
        "as 100 scenarios": [(forecast, {"layout": "scenarios"})] * ROUNDS,
        "by its issue time": [(forecast, {"issued_at": time.isoformat()}) for time in times],
        "an hour's 4 issues": [(f"{forecast}s", {"from": str(time), "to": str(time + hour)}) for time in times],
        "a day's 96 issues": [(f"{forecast}s", {"from": f"{time:%F}", "to": f"{time:%F}"}) for time in times],
        "the same day again": [(f"{forecast}s", {"from": f"{times[-1]:%F}", "to": f"{times[-1]:%F}"})] * ROUNDS,
        "the site's page": [("/sites/plant", {})] * 5,
    }
    with httpx.Client(base_url=served.status) as client:
        for name, calls in requests.items():
            waits = [client.get(path, params=query).raise_for_status().elapsed.total_seconds() for path, query in calls]
            print(f"{name}: median {1000 * np.median(waits):.0f} ms, slowest {1000 * max(waits):.0f} ms")
