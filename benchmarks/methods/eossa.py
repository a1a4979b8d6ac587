"""EOSSA-ELM against mealpy's sparrow search driving a NumPy pinv ELM, for as many evaluations.

usage: python benchmarks/methods/eossa.py PV_SITE.yaml        (first: pip install --no-deps mealpy==3.0.3)
"""

import sys

import numpy as np
from harness import study_history, study_model, timed
from mealpy import SSA, FloatVar

SEEDS, UNITS, BIRDS = 5, 11, 50
EVALUATIONS = BIRDS + 100 * 2 * BIRDS

history = study_history("eossa-elm", sys.argv[1])
lines = []
for seed in range(SEEDS):
    model = study_model(history, "eossa-elm-all-days", seed)
    our_seconds, _ = timed(model.fit, history.train, history.stop)
    rows, targets, _ = model.table(history.train, history.stop)
    our_error = np.sqrt(np.mean((model.point(rows) - targets) ** 2))

    def error(bird: np.ndarray, rows: np.ndarray = rows, targets: np.ndarray = targets) -> float:
        layer = bird.reshape(-1, UNITS)
        hidden = 1 / (1 + np.exp(-(rows @ layer[:-1] + layer[-1])))
        return float(np.sqrt(np.mean((hidden @ (np.linalg.pinv(hidden) @ targets) - targets) ** 2)))

    size = UNITS * (rows.shape[1] + 1)
    problem = {"obj_func": error, "bounds": FloatVar([-1] * size, [1] * size), "minmax": "min", "log_to": None}
    search = SSA.OriginalSSA(epoch=1000, pop_size=BIRDS, ST=0.8, PD=0.2, SD=0.1)
    their_seconds, best = timed(search.solve, problem, "single", None, {"max_fe": EVALUATIONS}, None, seed)
    lines.append([our_seconds, their_seconds, our_error, best.target.fitness])

ours, theirs, our_error, their_error = np.mean(lines, axis=0)
print(f"{len(rows)} rows. wattcast {ours:.2f} s, mealpy {theirs:.2f} s: {theirs / ours:.1f} times faster")
print(f"Fitness, scaled: wattcast {our_error:.5f}, mealpy {their_error:.5f}")
