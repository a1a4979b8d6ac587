"""Runs wattcast and its peers on a folder of cases, and prints loss, coverage, time and memory side by side."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from contenders import HERE, OPERATOR, PEERS, VARIANTS, Bench
from jobs import Job

import wattcast

DECILES = np.arange(1, 10) / 10


def cases(folder: Path) -> Iterator[tuple[str, Path, list[str]]]:
    for path in sorted(folder.glob("*.yaml")):
        if wattcast.load_site(path).evaluation.refit == "never":
            yield path.stem, path, []
    for name, case in yaml.safe_load((HERE / "cases.yaml").read_text()).items():
        if (path := folder / f"{case['site']}.yaml").exists():
            yield name, path, case["overrides"]


def scores(job: Job, quantiles: np.ndarray) -> dict[str, float]:
    """Over every issue time and lead that has a raw reading."""
    known = job.rows["observed"].notna().to_numpy()
    observed, quantiles = job.rows["observed"].to_numpy()[known], quantiles[known]
    error, inside = observed[:, None] - quantiles, (quantiles[:, 0] <= observed) & (observed <= quantiles[:, -1])
    return {
        "pinball": np.maximum(DECILES * error, (DECILES - 1) * error).mean(),
        "cover80": inside[job.rows["is_active"][known]].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="site files and their data")
    parser.add_argument("--models", nargs="*", default=["ensemble"], help=f"wattcast's, or {', '.join(VARIANTS)}")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--only", nargs="*", help="names of cases")
    parser.add_argument("--cache", type=Path, default=HERE / ".cache", help="the peers' environments and forecasts")
    options = parser.parse_args()
    bench, lines = Bench(options.cache.resolve()), []
    for case, site_file, overrides in cases(options.folder.resolve()):
        if options.only and case not in options.only:
            continue
        job = Job.of(wattcast.load_site(site_file, overrides))
        folder = bench.cache / "results" / f"{case}-{job.fingerprint}"
        job.write(folder)
        for name in [*options.models, *options.peers]:
            cost = bench.peer(name, folder) if name in PEERS else bench.wattcast(name, folder, site_file, overrides)
            lines.append({"case": case, "model": name} | scores(job, np.load(folder / f"{name}.npy")) | cost)
    table = pd.DataFrame(lines).sort_values(["case", "pinball"])
    best_peer = table[table["model"].isin([*PEERS, OPERATOR])].groupby("case")["pinball"].min()
    table.insert(3, "over_best_peer", table["pinball"] / table["case"].map(best_peer))
    print(table.to_string(index=False, float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
