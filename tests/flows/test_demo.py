import sqlite3

from commands import executable, processes_of


def test_the_demo_needs_nothing_and_leaves_nothing_outside_its_workspace(tmp_path):
    (tmp_path / "home").mkdir()
    done = executable(tmp_path, "demo", env={"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "home")})
    assert "10-01 12:45 MDT" in done.stdout
    assert "report.html" in done.stdout
    assert "serve" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "workspace"]
    assert not list((tmp_path / "home").iterdir())
    assert not processes_of(tmp_path)
    with sqlite3.connect(tmp_path / "workspace/prefect/prefect.db") as database:
        assert set(database.execute("select state_type from task_run")) == {("COMPLETED",)}
        assert database.execute("select count(*) from task_run where name = 'chart'").fetchone() == (1,)
