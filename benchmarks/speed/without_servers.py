"""`wattcast forecast` with no server running, against loading the same model and predicting in Python.

usage: python benchmarks/speed/without_servers.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from workloads import END, WATTCAST, environment, measure, plant

AT = f"{END:%Y-%m-%d}"

for days in (150, 1500):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        site, env = plant(folder, "plant", days, "15min"), environment(folder)
        measure(WATTCAST, "train", site, env=env)
        (model,) = folder.glob("workspace/champions/plant/1-*")
        in_python = f"import wattcast; wattcast.load({str(model)!r}).predict({str(site)!r}, at={AT!r})"
        ways = [[WATTCAST, "forecast", site, "--at", AT, "--revise"], [sys.executable, "-c", in_python]]
        command, python = np.median([[measure(*way, env=env)[0] for way in ways] for _ in range(5)], axis=0)
        print(f"{days} days: {command:.1f} s against {python:.1f} s, or {command / python:.2f} times")
