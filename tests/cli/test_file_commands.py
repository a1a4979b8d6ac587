import pandas as pd
import pytest
from typer.testing import CliRunner

import synthetic
import wattcast
from wattcast.cli.app import app


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = synthetic.solar(days=31)
    columns = {
        "Zeit": frame["time"].dt.tz_convert("Europe/Berlin").dt.strftime("%d.%m.%Y %H:%M"),
        'Yield: "AC" #1 [Wh]': frame["power"] * 1000,
        "Global radiation (kW/m²)": frame["ghi"] / 1000,
        "Air temperature": 290 + frame["ghi"] / 100,
        "Module temperature": frame["ghi"] / 20,
    }
    (tmp_path / "my export.csv").write_text(
        "Latitude;52.5\nLongitude;13.4\n\n" + pd.DataFrame(columns).to_csv(sep=";", decimal=",", index=False)
    )
    return frame, ["my export.csv", "--timezone", "Europe/Berlin", "--column", 'yield: "ac" #1 [wh]']


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_read_says_what_it_understood_and_writes_it(export):
    frame, arguments = export
    shown = run("read", *arguments, "--out", "read.parquet")
    assert all(
        fact in shown for fact in ("2023-04-01 02:00", "60 min", "Europe/Berlin", "744 readings, 0 missing", "█")
    )
    written = pd.read_parquet("read.parquet")
    assert written["time"].tolist() == frame["time"].tolist()
    assert written["value"].to_numpy() == pytest.approx(1000 * frame["power"])


@pytest.mark.parametrize("out", ["my export.csv", "link.csv", "my second export.csv"])
def test_read_writes_over_no_file_that_it_reads(export, tmp_path, out):
    (tmp_path / "link.csv").symlink_to("my export.csv")
    before = (tmp_path / "my export.csv").read_bytes()
    with pytest.raises(wattcast.UserError, match="Choose another name"):
        run("read", "my*.csv", *export[1][1:], "--out", out)
    assert (tmp_path / "my export.csv").read_bytes() == before


def test_init_writes_a_site_that_trains_on_a_month(export):
    shown = run("init", *export[1], "--kind", "pv")
    site = wattcast.load_site("site.yaml")
    assert (site.name, site.unit, site.target.quantity, site.location.latitude) == ("my-export", "W", "energy", 52.5)
    assert [(source.role, list(source.columns)) for source in site.inputs] == [("measured", ["ghi"])]
    assert "Left out as temp_air" in shown
    assert wattcast.backtest(site).metrics.query("model == 'ensemble' and by == 'overall'")["wape"].item() < 60
    with pytest.raises(wattcast.UserError, match="already exists"):
        run("init", *export[1], "--kind", "pv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["read", "--column", "Air temperature"], "--timezone"),
        (["init", "--timezone", "UTC"], "--kind"),
        (["init", "--timezone", "UTC", "--kind", "pv"], "'Air temperature'.*--column"),
    ],
)
def test_what_only_the_user_knows_is_asked_for(export, arguments, message):
    with pytest.raises(wattcast.UserError, match=message):
        run(*arguments, "my export.csv")


def init(frame, *arguments):
    frame.to_csv("data.csv", index=False)
    return run("init", "data.csv", "--timezone", "Europe/Berlin", *arguments), wattcast.load_site("site.yaml")


def test_init_gives_each_column_its_role_or_says_that_it_is_left_out(export):
    frame = export[0]
    columns = {"nwp_globalirrad": frame["ghi_forecast"], "nwp_pressure": 1000.5, "lmd_totalirrad": frame["ghi"]}
    columns |= {"vendor forecast": 0.9 * frame["power"], "price forecast": 80, "voltage": 230}
    shown, site = init(frame[["time", "power"]].assign(**columns), "--kind", "pv", "--column", "power")
    assert {source.role: list(source.columns) for source in site.inputs} == {
        "forecast": ["ghi", "pressure"],
        "measured": ["ghi"],
    }
    assert [line for line in shown.splitlines() if "references" in line and "vendor forecast" in line]
    assert shown.count("references") == 1
    assert "Left out: 'price forecast', 'voltage'" in shown


def test_init_knows_a_counter(export):
    frame = export[0]
    _, site = init(frame[["time"]].assign(state=3e6 + frame["power"].cumsum())[::-1], "--kind", "pv", "--unit", "kWh")
    assert (site.target.quantity, site.unit) == ("counter", "kW")
    assert synthetic.ingest(site)["target"].values.max() == pytest.approx(frame["power"].max(), rel=1e-3)


def test_init_takes_a_net_meters_unit_from_its_rows(export):
    frame = export[0]
    sides = [frame[["time"]].assign(way=way, v=v, unit="Wh") for way, v in [("Import", 9), ("Export", frame["power"])]]
    shown, site = init(pd.concat(sides), "--kind", "load")
    assert (site.unit, "less 'Export'" in shown) == ("W", True)
    assert synthetic.ingest(site)["target"].values[0] == pytest.approx(9 - frame["power"], abs=1e-4)


def test_read_marks_the_sums_that_lack_a_device(export):
    devices = [export[0][["time"]].assign(device=name, v=1) for name in "ab"]
    pd.concat([devices[0], devices[1].drop(40)]).to_csv("data.csv", index=False)
    assert "1 sums lack a device" in run("read", "data.csv", "--duplicates", "sum", "--out", "out.parquet")
    assert pd.read_parquet("out.parquet").query("lacks_a_device").index.tolist() == [40]


def test_read_takes_a_column_that_is_named_as_energy_for_energy(export):
    pd.DataFrame({"t": pd.date_range("2024-01-01", periods=9, freq="15min"), "Usage (kWh)": 1}).to_csv(
        "a.csv", index=False
    )
    for options, wanted in [([], 4), (["--quantity", "power"], 1)]:
        run("read", "a.csv", "--timezone", "UTC", "--out", "out.parquet", *options)
        assert set(pd.read_parquet("out.parquet")["value"]) == {wanted}
