"""wattcast's side of the benchmark: `wattcast.backtest` in a process of its own, imports included.

usage: python run_wattcast.py RESULT.npy MODEL SITE.yaml [key=value ...]
"""

import json
import sys

import numpy as np
from contenders import VARIANTS

import wattcast

result, model, site_file, *overrides = sys.argv[1:]
spec = {"label": model} | VARIANTS.get(model, {"name": model})
table = wattcast.backtest(site_file, overrides=[*overrides, f"models=[{json.dumps(spec)}]"]).forecasts
np.save(result, table.loc[table["model"] == model, [f"q0.{decile}" for decile in range(1, 10)]].to_numpy())
