import subprocess
import sys

import pandas as pd
import pytest

import synthetic
import wattcast

EXAMPLE = synthetic.documented_model()


def site_with(folder, code, **settings):
    (folder / "my_net.py").write_text(code)
    return synthetic.write_site(folder, synthetic.load(), "load", models=[{"name": "my_net.py:MyNet", **settings}])


def test_the_documented_module_trains_and_reloads_without_its_file(tmp_path):
    result = wattcast.backtest(site_with(tmp_path, EXAMPLE, width=24, epochs=100))
    model = result.models["MyNet"]
    assert model.validation["pinball"] < result.validation["persistence"]["pinball"]
    (tmp_path / "my_net.py").unlink()
    model.save(tmp_path / "saved")
    code = "import wattcast; wattcast.load('saved').predict().to_parquet('again.parquet')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "again.parquet"), model.predict(), check_dtype=False)


@pytest.mark.parametrize(
    ("code", "settings", "message"),
    [
        (EXAMPLE, {"widht": 3}, "Did you mean 'width'"),
        (EXAMPLE, {"width": "wide"}, "valid integer"),
        (EXAMPLE.replace("MyNet", "MyNett"), {}, "Did you mean 'MyNett'"),
        ("import nothing_here", {}, "ModuleNotFoundError"),
        (EXAMPLE.replace("shape.outputs", "2"), {}, "must return"),
    ],
    ids=range(5),
)
def test_a_mistake_in_it_is_named(tmp_path, code, settings, message):
    with pytest.raises(wattcast.UserError, match=message):
        wattcast.backtest(site_with(tmp_path, code, **settings))
