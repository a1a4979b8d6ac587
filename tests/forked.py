"""New processes that have the libraries loaded already, which saves each of them five to ten seconds."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

# Neither wattcast nor Prefect, which reads its settings as it loads.
_LIBRARIES = [
    "altair",
    "chronos",
    "fastapi",
    "lightgbm",
    "mlflow.store.tracking.sqlalchemy_store",
    "pvlib",
    "pytorch_lightning",
    "sklearn.cluster",
]
_MOST_SECONDS = 400
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(_LIBRARIES)


def python(code, *arguments, cwd, env=None):
    """As `subprocess.run` of `python -c`, with the output captured."""
    with started(code, *arguments, cwd=cwd, env=env) as result:
        return result()


@contextmanager
def started(code, *arguments, cwd, env=None):
    """Gives the function that waits for the process's end."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        command = ["wattcast", *map(str, arguments)]
        process = _FORKS.Process(target=_run, args=[code, command, cwd, dict(env or os.environ), outputs])

        def result():
            process.join(_MOST_SECONDS)
            assert process.exitcode is not None, f"{command} did not end"
            return subprocess.CompletedProcess(command, process.exitcode, *(path.read_text() for path in outputs))

        process.start()
        try:
            yield result
        finally:
            process.kill()


def _run(code, command, cwd, env, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = command
    exec(code, {"__name__": "__main__"})
