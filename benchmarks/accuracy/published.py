"""Scores the default model by the protocols of others' leaderboards. Each site file states its schedule and refits.

usage: python published.py [--alone] SITE.yaml...
"""

import argparse

import numpy as np
import pandas as pd

import wattcast

_LOWEST_SUN = 85  # zenith, in degrees


def figures(site: wattcast.Site) -> dict[str, float]:
    """Against the raw readings. Where two forecasts overlap, the later one counts."""
    data = pd.read_parquet(site.target.path).set_index("time")
    readings = data[site.target.column]
    table = wattcast.backtest(site).forecasts.query("model == 'ensemble'").drop_duplicates("time", keep="last")
    scored = readings.where(data["zenith"] < _LOWEST_SUN) if "zenith" in data else readings
    table = table.assign(observed=scored.reindex(table["time"]).to_numpy()).dropna(subset="observed")
    # Unless a leaderboard asks for more, the levels are the nine deciles.
    levels = np.array(
        [level for level in site.forecast.quantiles if len(site.forecast.quantiles) > 11 or 0.05 < level < 0.95]
    )
    error = table[["observed"]].to_numpy() - table[[f"q{level:g}" for level in levels]].to_numpy()
    loss = pd.Series(np.maximum(levels * error, (levels - 1) * error).mean(axis=1), table["issued_at"])
    by_issue = loss.groupby(level=0).mean()
    daily_change = (readings - readings.shift(freq="24h")).abs().expanding().mean()
    return {
        "pinball": loss.mean(),
        "pinball_by_issue": by_issue.mean(),
        "scaled_quantile_loss": (
            2 * by_issue / daily_change.asof(by_issue.index - pd.Timedelta("1s")).to_numpy()
        ).mean(),
        "rmse": ((table["forecast"] - table["observed"]) ** 2).mean() ** 0.5,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site_files", nargs="+")
    parser.add_argument("--alone", action="store_true", help="without the pretrained helper")
    options = parser.parse_args()
    for site_file in options.site_files:
        site = wattcast.load_site(site_file, ["models=[{name: ensemble, helper: false}]"] if options.alone else [])
        print(site.name, *(f"{name} {value:.5g}" for name, value in figures(site).items()), flush=True)
