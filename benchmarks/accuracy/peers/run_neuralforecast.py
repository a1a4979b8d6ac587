"""NeuralForecast's NHITS with quantile loss, the inputs known ahead, and early stopping on 21 days."""

import job_files
import numpy as np
import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import NHITS

table, facts = job_files.read()
per_day = 86400 // facts["step_seconds"]
length = max(stop - known for known, _, stop in facts["issues"])
context = per_day * facts["context_days"]
ahead, training = job_files.columns(table, "ahead_"), facts["training_rows"]

table = table[["target", *ahead]].reset_index(drop=True).reindex(range(len(table) + length))
centre, spread = table[:training].mean(), table[:training].std().replace(0, 1)
scaled = ((table - centre) / spread).rename(columns={"target": "y"})
# It takes no gaps: they are masked, and hold the value of the day before.
filled = scaled.fillna(scaled.shift(per_day)).ffill().fillna(0)
frame = filled.assign(available_mask=scaled["y"].notna().astype(float), ds=table.index, unique_id=0)

model = NHITS(
    h=length,
    input_size=context,
    futr_exog_list=ahead or None,
    loss=MQLoss(quantiles=job_files.DECILES),
    windows_batch_size=256,
    max_steps=1000,
    val_check_steps=50,
    early_stop_patience_steps=4,
    valid_batch_size=512,
    enable_progress_bar=False,
    enable_model_summary=False,
    enable_checkpointing=False,
    logger=False,
)
forecaster = NeuralForecast([model], freq=1)
forecaster.fit(frame[:training], val_size=21 * per_day)

# Each issue is a series of its own, so that one call forecasts them all.
issues = list(enumerate(known for known, _, _ in facts["issues"]))
past = pd.concat(frame[known - context : known].assign(unique_id=number) for number, known in issues)
future = pd.concat(frame[known : known + length].assign(unique_id=number) for number, known in issues)
predicted = forecaster.predict(past, futr_df=future[["unique_id", "ds", *ahead]] if ahead else None)
quantiles = (
    predicted.sort_values(["unique_id", "ds"]).filter(like="NHITS").to_numpy() * spread["target"] + centre["target"]
)
job_files.write(facts, np.split(quantiles, len(issues)))
