# A case is a site file in the folder of cases, with overrides. A site file that is not named here runs as it is,
# unless it refits, which the peers' scripts do not.
pvod01-0900:
  site: pvod01
  overrides: ["forecast.issue=0 9 * * *", forecast.covers=next-day]
pvdaq50-intraday:
  site: pvdaq50
  overrides:
    - forecast.issue=*/15 * * * *
    - forecast.covers=4h
    - evaluation.test_start=2013-04-01T00:00-07:00
    - evaluation.test_days=28
