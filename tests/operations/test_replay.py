import json
import subprocess
import sys
from pathlib import Path

import pandas as pd

from commands import environment
from local_servers import web_server


def test_sixty_days_with_outages_and_a_drop_in_capacity(tmp_path):
    alerts = []
    with web_server(lambda _, body: (alerts.append(body.decode()) or 200, b"")) as host:
        command = [sys.executable, Path(__file__).with_name("replay.py"), f"http://{host}"]
        done = subprocess.run(command, cwd=tmp_path, env=environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    issued = pd.read_parquet(tmp_path / "issued.parquet")
    findings = {int(day): own for day, own in json.loads((tmp_path / "findings.json").read_text()).items()}

    assert issued.groupby("site")["day"].nunique().to_dict() == {"ahead": 60, "intraday": 60}
    assert not issued["in_sample"].any()
    labels = issued.groupby(["site", "day"])["degraded"].first()
    for site, without_weather in [("ahead", [8, 9, 10]), ("intraday", [9, 10, 11])]:
        assert labels[site].index[labels[site].str.contains("weather")].tolist() == without_weather
        assert labels[site].index[labels[site].str.contains("meter")].tolist() == [17, 18, 19]

    drifting = [day for day, own in findings.items() if "drift" in own]
    assert 26 < drifting[0] <= 34
    assert drifting[-1] < 52
    assert {day for day, own in findings.items() if "stale feeds" in own} == {10, 19}
    assert not any("missed issues" in own for own in findings.values())
    assert any("drift" in alert for alert in alerts)
    assert "retraining because of drift" in done.stderr

    for _, site in issued.groupby("site"):
        # Each weekly retrain has the champion's settings and newer readings.
        assert site.groupby("day")["version"].first().astype(int).diff()[7::7].gt(0).all()
        last = site.query("day >= 46 and power > 0.5")
        assert abs(last["forecast"].sum() / last["power"].sum() - 1) < 0.07  # 0.43 without recovery
        assert 0.7 <= last["power"].between(last["q0.1"], last["q0.9"]).mean() <= 0.9
