import numpy as np
import pandas as pd
import pytest

import synthetic
import wattcast

LEARNERS = ["ensemble", "mlp", "gbm", "forest", "linear", "lstm"]


def overall(result):
    return result.metrics.query("by == 'overall'").set_index("model")


@pytest.mark.parametrize("kind", ["pv", "irradiance", "load"])
def test_models_beat_persistence_with_honest_intervals(kind):
    if kind == "load":
        frame, inputs = synthetic.load(days=200), [synthetic.weather("hindsight", temp_air="temperature")]
    else:
        frame, inputs = synthetic.solar(days=200), [synthetic.weather("forecast", ghi="ghi_forecast")]
        frame["power"] = frame["power" if kind == "pv" else "ghi"]
    site = synthetic.site(
        kind, inputs=inputs, models=LEARNERS if kind != "irradiance" else ["gbm"], evaluation={"test_days": 60}
    )
    scores = overall(wattcast.backtest(site, frame))
    assert (scores["skill_pinball"].drop("persistence") > 0.35).all()
    assert scores["picp"].between(0.72, 0.88).all()


def test_a_seed_repeats_a_run_and_another_does_not():
    def run(seed):
        return wattcast.backtest(
            synthetic.site("load", models=[synthetic.quick("ensemble")], seed=seed), synthetic.load()
        ).forecasts

    pd.testing.assert_frame_equal(run(1), run(1), check_exact=True)
    assert not run(1).equals(run(2))


def test_persistence_repeats_the_last_alike_day():
    frame = synthetic.load()
    site = synthetic.site("load", models=[{"name": "persistence", "days": 1, "last_value": False, "calibrate": False}])
    forecast = wattcast.backtest(site, frame).forecasts.set_index("time")["forecast"]
    power = frame.set_index("time")["power"]
    for day, alike in [("05-15", "05-12"), ("05-16", "05-15"), ("05-20", "05-13")]:  # Monday, Tuesday, Saturday
        assert forecast[f"2023-{day} 10:00+02:00"] == pytest.approx(power[f"2023-{alike} 10:00+02:00"])


def test_a_gap_never_drops_a_forecast_and_net_load_may_be_negative():
    frame = synthetic.load(days=90).assign(power=lambda own: own["power"] - 135)
    frame.loc[50 * 24 : 85 * 24, ["power", "temperature"]] = np.nan
    inputs = [synthetic.weather("forecast", temp_air="temperature")]
    site = synthetic.site(
        "load", inputs=inputs, models=[synthetic.quick(name) for name in LEARNERS], evaluation={"test_days": 45}
    )
    table = wattcast.backtest(site, frame).forecasts
    assert set(table.groupby("model")["issued_at"].nunique()) == {45}
    assert table["forecast"].between(-60, 60).all()
    assert table["forecast"].min() < 0


def test_chronos_serves_a_site_with_days_of_history():
    frame = synthetic.load(days=4)
    assert (
        len(wattcast.fit(synthetic.site("load", models=[synthetic.quick("chronos2")]), frame).predict(data=frame)) == 24
    )
    with pytest.raises(wattcast.UserError, match="chronos2"):
        wattcast.fit(synthetic.site("load", models=["ensemble"]), frame)


def test_an_ensemble_turns_away_from_a_bad_member():
    site = synthetic.site("load", models=[{"name": "ensemble", "members": ["linear", "persistence-interval"]}])
    assert wattcast.backtest(site, synthetic.load()).folds[0].weights["ensemble"][0] > 0.99


def test_wrong_settings_are_refused_before_training():
    with pytest.raises(wattcast.UserError, match=r"'lstm'.*unknown key 'hiden'. Did you mean 'hidden'"):
        wattcast.backtest(synthetic.site("load", models=[{"name": "lstm", "hiden": [8]}]), synthetic.load())
