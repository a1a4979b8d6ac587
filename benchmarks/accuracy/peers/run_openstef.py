"""OpenSTEF's preset workflow with the site's location and country. The third argument names its model."""

import datetime as dt
import logging
import sys

import job_files
import numpy as np
import pandas as pd
from openstef_core.datasets import TimeSeriesDataset
from openstef_core.exceptions import FlatlinerDetectedError, InsufficientlyCompleteError
from openstef_core.types import LeadTime, Q
from openstef_models.presets.forecasting_workflow import (
    ForecastingWorkflowConfig,
    LocationConfig,
    create_forecasting_workflow,
)

# The names under which its weather features find their inputs.
NAMES = {
    "target": "load",
    "ahead_ghi": "radiation",
    "ahead_temp_air": "temperature",
    "ahead_wind_speed": "windspeed",
    "ahead_pressure": "pressure",
    "ahead_relative_humidity": "relative_humidity",
}
HISTORY_DAYS = 15

logging.disable(logging.WARNING)
table, facts = job_files.read()
step = dt.timedelta(seconds=facts["step_seconds"])
table = table[["target", *job_files.columns(table, "ahead_")]].rename(columns=NAMES).rename_axis("timestamp")
table.index = table.index.as_unit("ns")
place = {"coordinate": facts["location"], "country_code": facts["country"]}
workflow = create_forecasting_workflow(
    ForecastingWorkflowConfig(
        model_id="peer",
        model=sys.argv[3],
        quantiles=[Q(level) for level in job_files.DECILES],
        sample_interval=step,
        horizons=[LeadTime(step * max(stop - known for known, _, stop in facts["issues"]))],
        location=LocationConfig(**{key: value for key, value in place.items() if value}),
        mlflow_storage=None,
    )
)
workflow.fit(TimeSeriesDataset(table[: facts["training_rows"]], step))

forecasts = []
for known, _, stop in facts["issues"]:
    recent = table[max(known - HISTORY_DAYS * (dt.timedelta(days=1) // step), 0) : stop].copy()
    wanted = table.index[known:stop]
    recent.loc[wanted, "load"] = np.nan
    try:
        predicted = workflow.predict(TimeSeriesDataset(recent, step), wanted[0]).data.filter(like="quantile_")
    except FlatlinerDetectedError, InsufficientlyCompleteError:
        # It refuses after a gap or a day of snow. The same times on earlier days then stand in.
        past = table["load"][:known].dropna().tail(len(recent))
        usual = past.groupby(past.index.time).quantile(np.array(job_files.DECILES)).unstack()
        predicted = pd.DataFrame(usual.reindex(wanted.time).to_numpy(), wanted)
    forecasts.append(predicted.reindex(wanted).ffill().bfill().to_numpy())
job_files.write(facts, forecasts)
