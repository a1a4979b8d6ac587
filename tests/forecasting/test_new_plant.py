"""A plant is forecast before its first reading, and its readings take over day by day."""

import numpy as np
import pandas as pd
import pytest
import yaml

import synthetic
import wattcast

LIGHT = [synthetic.weather("forecast", ghi="ghi_forecast")]
OWN = synthetic.quick("ensemble") | {"helper": False}
FRAME = synthetic.solar(days=45)


def plant(**changes):
    return synthetic.site(**{"inputs": LIGHT, "models": [OWN], "tilt": 0, "capacity": 11} | changes)


def mae(table):
    truth = FRAME.set_index("time")["power"].reindex(table["time"]).to_numpy()
    return np.nanmean(np.abs(table["forecast"] - truth))


def read_until(day):
    return FRAME.assign(power=FRAME["power"].where(FRAME.index < day * 24))


def test_with_no_readings_it_gives_a_labelled_forecast_from_physics(tmp_path):
    issues = pd.date_range("2023-05-05", periods=10, tz="Europe/Berlin")
    wattcast.fit(plant(), read_until(0)).save(tmp_path / "model")
    cold = wattcast.load(tmp_path / "model").predict(data=read_until(0), at=issues)
    assert set(cold["degraded"]) == {"no readings yet, so this forecast is from the weather alone"}
    # It must know the weather: no forecast that is the same on every day comes close.
    usual_day = FRAME.groupby(FRAME["time"].dt.hour)["power"].median()
    assert mae(cold) < 0.7 * mae(cold.assign(forecast=usual_day[cold["time"].dt.tz_convert("UTC").dt.hour].to_numpy()))


def test_its_usual_day_is_the_forecast_for_usual_weather():
    model = wattcast.fit(plant(), read_until(0))
    rows, why = (model.predict(data=read_until(0), at="2023-05-10", layout=layout) for layout in ("rows", "why"))
    assert why.query("by == 'usual'")["effect"].max() > 0.3 * rows["q0.5"].max()
    assert why.query("by != 'member'").groupby("time")["effect"].sum().tolist() == pytest.approx(rows["q0.5"], abs=1e-4)


def test_the_physical_day_follows_the_arrays_orientation():
    def day(**array):
        model = wattcast.fit(plant(**array), read_until(0))
        return model.predict(
            data=read_until(0).assign(ghi_forecast=synthetic.solar(days=45, cloudiness=0)["ghi"]), at="2023-05-10"
        )["forecast"]

    east, south, west = (day(tilt=40, azimuth=azimuth) for azimuth in (90, 180, 270))
    assert east.idxmax() < south.idxmax() < west.idxmax()
    assert south.sum() < day(tracking="single-axis").sum() < day(tracking="dual-axis").sum()
    assert day(dc_capacity=4).sum() == pytest.approx(day(dc_capacity=8).sum() / 2, rel=0.1)


def test_readings_take_over_without_a_cliff():
    """The site file's capacity is twice what this plant gives."""
    site, issues = plant(capacity=22), pd.date_range("2023-05-05", periods=10, tz="Europe/Berlin")
    by_days = {}
    for days in (0, 1, 3, 7, 13, 15, 20):
        # Each is trained on the days just before the same ten.
        known = FRAME.assign(power=FRAME["power"].where(FRAME.index >= (34 - days) * 24 - 2))
        model = wattcast.fit(site, known.assign(power=known["power"].where(known.index < 34 * 24 - 2)))
        by_days[days] = mae(model.predict(data=known, at=issues))
    assert by_days[7] < by_days[1] < by_days[0]
    assert by_days[15] < 1.15 * by_days[13]
    assert by_days[20] < 1.15 * by_days[13]


@pytest.mark.xdist_group("served")
def test_train_starts_a_plant_without_a_target_and_promotes_the_first_model_with_readings(served):
    folder = served.folder / "new-plant"
    folder.mkdir()
    FRAME.to_csv(folder / "data.csv", index=False)
    settings = synthetic.settings(name="new-plant", inputs=LIGHT, models=[OWN], evaluation={})
    del settings["target"]
    (folder / "site.yaml").write_text(yaml.safe_dump(settings))
    assert "It is the champion" in served.run("train", folder / "site.yaml").stdout
    assert "Degraded: no readings yet" in served.run("forecast", folder / "site.yaml", "--at", "2023-04-10").stdout

    read_until(15).to_csv(folder / "data.csv", index=False)
    (folder / "site.yaml").write_text(yaml.safe_dump(settings | {"target": {"path": "data.csv", "column": "power"}}))
    trained = served.run("train", folder / "site.yaml", "--out", folder / "out").stdout
    assert "it is the first to have learned from readings" in trained
    assert (folder / "out/report.html").exists()

    read_until(0).to_csv(folder / "data.csv", index=False)
    assert "it has learned from no readings" in served.run("train", folder / "site.yaml").stdout


def test_only_a_plant_with_a_place_a_size_and_a_forecast_of_light_can_do_without_readings():
    for lacking in ({"location": None}, {"capacity": None}, {"inputs": []}, {"models": ["gbm"]}):
        with pytest.raises(wattcast.UserError, match="holds no readings"):
            wattcast.fit(plant(**lacking), read_until(0))
    with pytest.raises(wattcast.UserError, match="`target` is required"):
        synthetic.site("load", target=None)
    with pytest.raises(wattcast.UserError, match="No file matches"):
        wattcast.fit(plant(target={"path": "mistyped.csv"}), {"data.csv": FRAME})
