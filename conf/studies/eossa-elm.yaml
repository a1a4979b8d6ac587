name: eossa-elm
kind: pv
timezone: Australia/Darwin
unit: kW
location: {latitude: -23.762, longitude: 133.875}
target: {path: dkasc.csv, column: Active_Power, time: timestamp}
inputs:
  - path: dkasc.csv
    role: hindsight
    columns:
      ghi: Global_Horizontal_Radiation
      temp_air: Weather_Temperature_Celsius
      relative_humidity: Weather_Relative_Humidity
      wind_speed: Wind_Speed
forecast: {step: 1h, issue: "0 0 * * *", covers: 24h, window: "08:00-18:00"}
similar_days: {variance: 0.9}
# Of 2014 and 2015, this share starts just before the paper's first test day, 29 September 2015.
evaluation: {test_fraction: 0.13, metric: rmse, final_fit: false}
models:
  - &paper {name: elm, inputs: weather, select: 4, hidden: 11, per_day_type: true, calibrate: false}
  - {<<: *paper, name: ssa-elm, birds: 50, rounds: 100, producers: 0.2, scouts: 0.1, safety: 0.8}
  - {<<: *paper, name: eossa-elm, birds: 50, rounds: 100, producers: 0.2, scouts: 0.1, elite: 0.2}
  - {<<: *paper, name: elman, hidden: [11], loss: mse, epochs: 200, patience: 50, learning_rate: 0.03, batch_size: 8}
  - {<<: *paper, name: eossa-elm, label: eossa-elm-all-days, per_day_type: false}
study:
  title: Similar days and an ELM tuned by sparrow search with elite opposition, for PV power, after Chen et al.
  data: >-
    One Alice Springs array for 2014 and 2015, from the Desert Knowledge Australia Solar Centre
    (https://dkasolarcentre.com.au/download).
  seeds: 5
  scores: [rmse, mape, training_seconds]
  claims:
    - [eossa-elm, ssa-elm, rmse]
    - [ssa-elm, elm, rmse]
    - [eossa-elm, elm, rmse]
    - [eossa-elm, elman, rmse]
  reported: Run times of 1.37 s for the ELM, 7.02 s for Elman, 53.27 s for SSA-ELM and 204.9 s for EOSSA-ELM.
  departures:
    - Every day of the test period is scored. The paper scores one clear day and one rainy day.
    - Only days before the test period are clustered. The paper clusters both years at once.
    - A day's irradiance is described as a share of clear sky, so that the types are weather and not seasons.
    - A day type with under 15 training days is forecast by a model of all days.
    - >-
      Where the paper is silent: sigmoid units, RMSE in training as fitness, ST = 1 − 0.5(t/T)², the best fifth as
      the elite, and Adam for the Elman network.
