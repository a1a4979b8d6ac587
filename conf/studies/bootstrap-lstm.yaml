name: bootstrap-lstm
kind: load
timezone: Etc/GMT-1
unit: MW
holidays: {country: SK}
target: {path: eunite.csv}
cleaning: {rule: plain, sigmas: 3, epsilon: 1.25}
forecast: {step: 30min, issue: "0 0 * * *", covers: 24h}
evaluation: {test_fraction: 0.15, metric: rmse, interval: 0.9, final_fit: false}
models:
  - &lstm
    name: lstm
    hidden: [53, 95]
    learning_rate: 0.04
    epochs: 42
    inputs: history
    context: 7d
    patch: 1d
    loss: mse
    weight_decay: 0
    patience: null
    calibrate: false
  - &rnn {<<: *lstm, name: rnn, learning_rate: 0.005}
  - &svr {name: window-svr, label: svr, context: 7d, calibrate: false}
  - &bootstrap {name: bootstrap-lstm, base: *lstm, resamples: 1000, block: 7d, calibrate: false}
  - {<<: *bootstrap, label: bootstrap-lstm-bare, residuals: false}
  - {<<: *bootstrap, label: refitted-lstm, resample: false, residuals: false}
  - {<<: *bootstrap, name: bootstrap, label: bootstrap-rnn, base: *rnn}
  - {<<: *bootstrap, name: bootstrap, label: bootstrap-svr, base: *svr}
study:
  title: Load intervals by a moving-block bootstrap of LSTMs, after Liu and Yu.
  data: >-
    A year of half-hourly load from eastern Slovakia. The data of the EUNITE 2001 competition fits that description.
    It was published at http://neuron.tuke.sk/competition, and is EUNITE.Loads in the R package TSPred.
  scores: [mae, rmse, picp, mpiw, cwc, winkler, training_seconds]
  tuned:
    - &swarm
      model: lstm
      method: pso
      population: 8
      trials: 40
      space:
        hidden.0: {low: 10, high: 100}
        hidden.1: {low: 10, high: 100}
        learning_rate: {low: 0.001, high: 0.05, log: true}
        epochs: {low: 10, high: 60}
    - {<<: *swarm, model: rnn}
    - {<<: *swarm, model: svr, space: {}}
  claims:
    - [lstm, rnn, rmse]
    - [lstm, svr, rmse]
    - [bootstrap-lstm, refitted-lstm, cwc]
    - [bootstrap-lstm, bootstrap-rnn, cwc]
    - [bootstrap-lstm, bootstrap-svr, cwc]
    - [bootstrap-lstm, refitted-lstm, winkler]
    - [bootstrap-lstm, bootstrap-rnn, winkler]
    - [bootstrap-lstm, bootstrap-svr, winkler]
  reported: Its swarm found layers of 53 and 95, a learning rate of 0.04 and 42 epochs.
  departures:
    - The last 15% is a test period. The searches are scored on days before it.
    - All models read the last seven days' load and nothing else, the networks a day at a step. Each lead has its own SVR.
    - >-
      Where the paper is silent: the 3σ rule goes by the time of day, the swarm has inertia 0.73 and pulls of 1.5,
      blocks are a week long, intervals are percentiles, and CWC's η is 50.
    - Out-of-bag residuals are added to the members' spread. bootstrap-lstm-bare and refitted-lstm go without.
