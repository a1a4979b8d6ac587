"""Real servers, schedules, kills and moves."""

import shutil
import signal
import sqlite3
import subprocess

import httpx
import pandas as pd
import pytest

import synthetic
from commands import WATTCAST, Served, environment, eventually, processes_of, several_at_once, wattcast
from local_servers import PASSWORD, web_server


def soon():
    return (pd.Timestamp.now("UTC") + pd.Timedelta("1min")).isoformat()


def up_to_now(days=30):
    return synthetic.load(pd.Timestamp.now("UTC").floor("h").tz_localize(None) - pd.Timedelta(days=days), days)


def monitors_schedule_after_an_edit(served, site_file):
    site_file.write_text(
        site_file.read_text().replace("operations:\n  export", "operations:\n  monitor: 7 5 * * *\n  export")
    )
    (deployment,) = served.ask_prefect("deployments", flows={"name": {"any_": ["monitor"]}})
    rule = deployment["schedules"][0]["schedule"]["rrule"]
    return "BYMINUTE=40" not in rule and rule


def test_a_scheduled_run_issues_a_forecast_and_a_serve_leaves_nothing_however_it_ends(tmp_path, browser):
    forecast = {"issue": "* * * * *", "covers": "2h"}
    site_file = synthetic.write_site(
        tmp_path, up_to_now(), "load", name="feeder", forecast=forecast, operations={"export": {"path": "sent"}}
    )
    wattcast(tmp_path, "train", site_file, "forecast.issue=0 */6 * * *")
    with Served(tmp_path, site_file) as served:
        # It was trained for another schedule, to be quick, and says so.
        done = {"flow_runs": {"state": {"name": {"any_": ["Degraded"]}}, "deployment_id": {"is_null_": False}}}
        run = eventually(lambda: served.ask_prefect("flow_runs", **done))[0]
        assert run["state"]["message"] == "`forecast.issue` changed since training, so train again"
        table = pd.read_csv(min((tmp_path / "sent").glob("*.csv")))
        assert pd.Timestamp(table["issued_at"][0]) <= pd.Timestamp(run["expected_start_time"])
        assert pd.Timestamp(table["issued_at"][0]).second == 0
        assert len(served.ask_prefect("deployments")) == 3
        assert "BYHOUR=5;BYMINUTE=7;" in eventually(lambda: monitors_schedule_after_an_edit(served, site_file))

        page = browser.new_page()
        page.goto(f"{served.prefect}/flow-runs/flow-run/{run['id']}")
        page.get_by_text(run["name"]).first.wait_for()
        page.goto(f"{served.mlflow}/#/models/feeder")
        page.get_by_text("champion").first.wait_for()

        for server in (f"{served.prefect}/api/health", f"{served.mlflow}/health", f"{served.status}/api/sites"):
            for headers in ({"Origin": "http://other.example"}, {"Host": "other.example"}):
                assert httpx.get(server, headers=headers).status_code == 403
        served.process.kill()
        eventually(lambda: not processes_of(tmp_path), 40)

    with sqlite3.connect(tmp_path / "workspace/prefect/prefect.db") as database:
        # As if it had been down for hours.
        earlier = ", ".join(
            f"{name}_start_time = datetime({name}_start_time, '-9 hours')" for name in ("expected", "next_scheduled")
        )
        missed = database.execute(
            f"update flow_run set {earlier} where state_type = 'SCHEDULED' and deployment_id = ?",
            [run["deployment_id"]],
        ).rowcount
    with Served(tmp_path, site_file) as served:
        cancelled = {"flow_runs": {"state": {"type": {"any_": ["CANCELLED"]}}}}
        eventually(lambda: len(served.ask_prefect("flow_runs", **cancelled)) >= missed - 1 > 0)

    with Served(tmp_path) as served:
        assert [own["paused"] for own in served.ask_prefect("deployments")] == [True] * 3
        coming = {"state": {"type": {"any_": ["SCHEDULED"]}}, "expected_start_time": {"after_": soon()}}
        assert not served.ask_prefect("flow_runs", flow_runs=coming)
        assert len(processes_of(tmp_path)) > 3
    # This one was ended by Ctrl-C.
    assert served.process.returncode == 0
    assert not processes_of(tmp_path)


def test_listening_wider_takes_a_password(tmp_path):
    assert "WATTCAST_PASSWORD" in wattcast(tmp_path, "serve", "--host", "0.0.0.0", check=False).stderr


@pytest.mark.xdist_group("served")
def test_a_killed_train_loses_nothing_and_the_next_command_closes_its_runs(served):
    folder = served.folder / "killed"
    folder.mkdir()
    site_file = synthetic.write_site(folder, synthetic.load(), "load", name="killed", models=["linear"])
    served.run("train", site_file)
    with subprocess.Popen(
        [WATTCAST, "train", site_file], env=environment(served.folder), stderr=subprocess.PIPE, text=True
    ) as train:
        assert any("Logging to MLflow" in line for line in train.stderr)
        train.send_signal(signal.SIGKILL)
    assert "RUNNING" in {run.info.status for run in served.runs("killed")}

    first = served.run("forecast", site_file, "--at", "2023-05-21", "--out", folder / "first.csv")
    assert "Degraded" not in first.stdout
    assert "RUNNING" not in {run.info.status for run in served.runs("killed")}
    assert not served.ask_prefect("flow_runs", flow_runs={"state": {"type": {"any_": ["RUNNING"]}}})

    synthetic.load().assign(power=lambda own: own["power"] + 9).to_csv(folder / "data.csv", index=False)
    assert (
        "already issued"
        in served.run("forecast", site_file, "--at", "2023-05-21", "--out", folder / "again.csv").stderr
    )
    assert (folder / "again.csv").read_text() == (folder / "first.csv").read_text()
    # MLflow is down: nothing listens on port 9 of this machine.
    revised = served.run(
        "forecast", site_file, "--at", "2023-05-21", "--revise", env={"MLFLOW_TRACKING_URI": "http://127.0.0.1:9"}
    )
    assert "forecast of linear" in revised.stdout
    assert "Degraded: MLflow" in revised.stdout
    assert len(list((served.folder / "workspace/archive/killed").rglob("*.parquet"))) == 2


def test_four_first_runs_at_once_then_a_move_and_a_rollback_with_no_secret_stored(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    with web_server(lambda *_: (200, synthetic.load().to_csv(index=False).encode())) as host:
        target = {"path": f"http://{host}/meter.csv?key={PASSWORD}", "column": "power"}
        synthetic.write_site(old, pd.DataFrame(), "load", target=target)
        several_at_once(4, old, "train", "site.yaml")
        shutil.move(old, new)
        shutil.rmtree(new / "workspace/champions")
        assert "Version 3 is now" in wattcast(new, "rollback", "site.yaml", "--to", 3).stdout
        assert "3 (champion)" in wattcast(new, "versions", "site.yaml").stdout
        assert "Degraded" not in wattcast(new, "forecast", "site.yaml", "--at", "2023-05-21").stdout
    assert not [
        path for path in (new / "workspace").rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()
    ]


@pytest.mark.xdist_group("served")
def test_a_champion_that_fails_to_load_is_replaced_only_by_choice(served):
    folder = served.folder / "broken"
    folder.mkdir()
    site_file = synthetic.write_site(folder, synthetic.load(), "load", name="broken")
    served.run("train", site_file)
    shutil.rmtree(served.folder / "workspace/champions/broken")
    for path in (served.folder / "workspace/mlflow/artifacts/broken").rglob("forecaster/*.json"):
        path.write_text("")
    assert "Not promoted: the champion failed to load" in served.run("train", site_file, "forecast.covers=2h").stderr
    assert "Version 2 is now" in served.run("rollback", site_file, "--to", 2).stdout
