# NREL PVDAQ system 50: a 3.4 kW array in Golden, Colorado, with satellite weather from NREL's NSRDB.
# Both are public data, shipped with the pvanalytics package.
name: demo
kind: pv
timezone: America/Denver
unit: kW
capacity: 3.4
location: {latitude: 39.7406, longitude: -105.1775}
target:
  path: power.parquet
  column: ac_power_2
  unit: W
  ignore_offsets: true  # the stamps all say -07:00, but the logger's clock follows daylight saving
inputs:
  - path: weather.parquet
    role: measured
    stamps: middle
    delay: 15min
    columns: [ghi, temp_air]
forecast:
  issue: "0 * * * *"
  covers: 4h
evaluation:
  test_days: 120
models: [ensemble, lstm]
