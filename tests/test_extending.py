"""A model, a provider, a metric and a kind are added to a copy of the source, as docs/architecture.md says."""

import json
import os
import shutil
import subprocess
import sys
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from local_servers import web_server
from manual import ROOT, blocks

BACKTEST = """
import json, sys, numpy as np, pandas as pd, wattcast
time = pd.date_range("2024-01-01", periods=24 * 60, freq="1h", tz="UTC")
seconds = time.as_unit("s").asi8
speed = 8 + 5 * np.sin(seconds / 5e4) * np.cos(seconds / 3e5) + np.random.default_rng(0).normal(0, 0.4, len(time))
site = {"name": "farm", "kind": "wind", "timezone": "UTC", "capacity": 8, "target": {"path": "farm.csv"}}
site |= {"location": {"latitude": 54, "longitude": 8}}
site |= {"inputs": {"provider": "breeze", "role": "forecast", "path": sys.argv[1]}}
site |= {"models": ["linear", "week-mean"], "evaluation": {"metric": "cubic"}}
result = wattcast.backtest(site, pd.DataFrame({"time": time, "power": (speed - 4).clip(0, 8)}))
quantiles = result.forecasts.filter(regex="^q").to_numpy()
scores = result.metrics.query("by == 'overall'").set_index("model")["cubic"].to_dict()
print(json.dumps({"best": result.best, "range": [quantiles.min(), quantiles.max()], "scores": scores}))
"""


def breeze(path, _):
    query = dict(parse_qsl(urlsplit(path).query))
    seconds = np.arange(int(query["start"]), int(query["end"]), 3600)
    return 200, json.dumps({"ws10": (8 + 5 * np.sin(seconds / 5e4) * np.cos(seconds / 3e5)).tolist()}).encode()


def add_entry(path, table_start, entry):
    text = path.read_text()
    assert text.count(table_start) == 1
    path.write_text(text.replace(table_start, table_start + entry))


def test_each_is_one_file_and_one_entry(tmp_path):
    package = tmp_path / "wattcast"
    links = shutil.ignore_patterns("components", "conf", "flows", "tasks")
    shutil.copytree(ROOT / "src/wattcast", package, ignore=links)
    for folder in ("components", "conf"):
        shutil.copytree(ROOT / folder, package / folder)
    for block in blocks("python", [ROOT / "docs/architecture.md"]):
        heading, code = block.split("\n", 1)
        path, _, table = heading.removeprefix("# ").partition(", in ")
        if table:
            (start,) = (line for line in (package / path).read_text().splitlines(True) if line.startswith(table))
            add_entry(package / path, start, code)
        else:
            (package / path).write_text(code)

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    with web_server(breeze) as host:
        command = [sys.executable, "-c", BACKTEST, f"http://{host}/forecast"]
        answer = json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))
    assert answer["best"] == "linear"
    assert answer["range"] == [0, 8]
    assert answer["scores"]["linear"] < answer["scores"]["week-mean"] / 2
