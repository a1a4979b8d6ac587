"""Runs one contender on one job, on one thread, and keeps a peer's result for next time."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_REQUIREMENTS = {
    "chronos": ["torch==2.16.0", "chronos-forecasting==3.0.0", "pandas", "pyarrow"],
    "neuralforecast": ["torch==2.16.0", "neuralforecast==3.3.0", "pyarrow"],
    "openstef": ["openstef-models==4.9.0", "lightgbm", "xgboost-cpu", "pyarrow"],
}
# Name: its environment, and the arguments that follow the job and the result.
PEERS: dict[str, tuple[str, list[str]]] = {
    "chronos-2": ("chronos", []),
    "neuralforecast-nhits": ("neuralforecast", []),
    **{f"openstef-{model}": ("openstef", [model]) for model in ("lgbm", "xgboost", "gblinear")},
}
OPERATOR = "operator"
VARIANTS: dict[str, dict[str, object]] = {
    "ensemble-alone": {"name": "ensemble", "helper": False},
    # An input that forecasts the target, with its own quantiles or those of its last four weeks' errors.
    OPERATOR: {"name": "others", "calibrate": False},
}


@dataclass(frozen=True)
class Bench:
    cache: Path

    def peer(self, name: str, job: Path) -> dict[str, float]:
        environment, arguments = PEERS[name]
        record = job / f"{name}.json"
        if not record.exists():
            script = HERE / "peers" / f"run_{environment}.py"
            record.write_text(
                json.dumps(
                    _measured(
                        [self._python(environment), script, job, job / f"{name}.npy", *arguments], job / f"{name}.log"
                    )
                )
            )
        return json.loads(record.read_text())

    def wattcast(self, model: str, job: Path, site_file: Path, overrides: list[str]) -> dict[str, float]:
        command = [sys.executable, HERE / "run_wattcast.py", job / f"{model}.npy", model, site_file, *overrides]
        return _measured(command, job / f"{model}.log")

    def _python(self, environment: str) -> Path:
        folder = self.cache / environment
        if not (folder / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "--quiet", *_REQUIREMENTS[environment]], check=True)
            (folder / "installed").touch()
        return folder / "bin/python"


def _measured(command: list[str | Path], log: Path) -> dict[str, float]:
    with log.open("w") as output:
        process = subprocess.Popen(command, env=os.environ | _ONE_THREAD, cwd=log.parent, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"A contender failed. See {log}")
    return {"cpu_s": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1024}
