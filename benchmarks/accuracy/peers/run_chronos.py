"""Chronos-2, zero-shot, with 2,048 steps of context and every input."""

import job_files
from chronos import Chronos2Pipeline

CONTEXT, ISSUES_A_CALL = 2048, 16

table, facts = job_files.read()
pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
length = max(stop - known for known, _, stop in facts["issues"])
ahead, inputs = job_files.columns(table, "ahead_"), table.columns.drop("target")
series = {
    name: column.to_numpy("float32")
    for name, column in table.reset_index(drop=True).reindex(range(len(table) + length)).items()
}

forecasts = []
for start in range(0, len(facts["issues"]), ISSUES_A_CALL):
    tasks = [
        {
            "target": series["target"][max(known - CONTEXT, 0) : known],
            "past_covariates": {name: series[name][max(known - CONTEXT, 0) : known] for name in inputs},
            "future_covariates": {name: series[name][known : known + length] for name in ahead},
        }
        for known, _, _ in facts["issues"][start : start + ISSUES_A_CALL]
    ]
    quantiles, _ = pipeline.predict_quantiles(tasks, length, job_files.DECILES, batch_size=32)
    forecasts += [answer[0].numpy() for answer in quantiles]
job_files.write(facts, forecasts)
