"""A plant's MAE in its test period when it starts there with no readings, or with a few days', over a trained model's.

usage: python new_plant.py SITE.yaml...
"""

import sys

import numpy as np
import pandas as pd

import wattcast

DAYS = (1, 7, 13, 15, 28)


def mae(table: pd.DataFrame, readings: pd.Series) -> float:
    return float(np.nanmean(np.abs(table["forecast"] - readings.reindex(table["time"]).to_numpy())))


def ratios(site: wattcast.Site, data: pd.DataFrame, trained: pd.DataFrame) -> dict[str, float]:
    readings = data.drop_duplicates("time").set_index("time")[site.target.column].clip(0)
    issues, start = trained["issued_at"].unique(), trained["issued_at"].min()

    def ratio(known: pd.DataFrame, issues: pd.arrays.DatetimeArray) -> float:
        table = wattcast.fit(site, known[known["time"] < start]).predict(site, known, issues)
        return mae(table, readings) / mae(trained[trained["issued_at"].isin(issues)], readings)

    found = {"none": ratio(data.assign(**{site.target.column: np.nan}), issues)}
    for days in DAYS:
        # These are scored on the test period's first week, before its own readings have taught them much.
        found[f"{days}d"] = ratio(data[data["time"] >= start - pd.Timedelta(days=days)], issues[:7])
    return found


site_files = sys.argv[1:]
for site_file in site_files:
    alone = wattcast.load_site(site_file, ["models=[{name: ensemble, helper: false}]"])
    with_others = wattcast.load_site(site_file, {"models": alone.model_dump()["models"], "learns_from": site_files})
    data, trained = pd.read_parquet(alone.target.path), wattcast.backtest(alone).forecasts.query("model == 'ensemble'")
    for way, site in {"alone": alone, "with the others": with_others}.items():
        figures = (f"{name} {ratio:.2f}" for name, ratio in ratios(site, data, trained).items())
        print(f"{site.name} {way}:", *figures, flush=True)
