"""The page on versions runs as written, from the first training to MLflow."""

import pandas as pd

import flowgauge
from flowgauge.models import store
from tests.test_manual import blocks, run_script

PAGE = "docs/versions.md"


def test_the_loop_the_client_and_mlflow(tmp_path):
    client, mlflow = blocks(PAGE, "python")
    (tmp_path / "logged.py").write_text(f"{mlflow}\nresults.to_parquet('results.parquet')")
    steps = [*blocks(PAGE, "sh"), f"python - <<'END'\n{client}END", "python logged.py"]
    output = run_script("\n".join(steps), tmp_path)
    for expected in (
        "The batch has drifted",
        "pumps:2, with the weights of version 1",
        "The two disagree on",
        'flowgauge_shadow_rows_total{model="pumps"}',
        "deleted 1; kept 2, 3",
        "july-",
    ):
        assert expected in output
    folder = tmp_path / "pumps"
    actions = [change.action for change in store.read_history(folder)]
    assert actions == ["train", "calibrate", "candidate", "promote", "rollback", "promote", "prune"]
    wanted = flowgauge.load(folder).judge(tmp_path / "july.csv")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "results.parquet"), wanted, atol=1e-3)
    assert list(wanted) == ["log_prob", "score", "p_value", "is_ood"] and wanted.is_ood.mean() < 0.02
