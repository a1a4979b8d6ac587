name: lstm-irradiance
kind: irradiance
timezone: Australia/Darwin
unit: W/m2
location: {latitude: -23.762, longitude: 133.875}
target: {path: dkasc.csv, column: Global_Horizontal_Radiation, time: timestamp}
forecast: {step: 15min, issue: "0 0 * * *", covers: 24h, window: "07:00-20:00"}
evaluation: {test_fraction: 0.3, metric: rmse, final_fit: false}
models:
  - &paper
    name: lstm
    label: lstm-64
    hidden: [64]
    inputs: history
    context: 1d
    loss: mse
    epochs: 200
    batch_size: 32
    max_batches: null
    weight_decay: 0
    patience: 30
    calibrate: false
  - {<<: *paper, label: lstm-16, hidden: [16]}
  - {<<: *paper, label: lstm-32, hidden: [32]}
  - {<<: *paper, label: lstm-128, hidden: [128]}
  - {<<: *paper, label: lstm-128-64, hidden: [128, 64]}
  - {<<: *paper, label: lstm-128-64-32, hidden: [128, 64, 32]}
  - {<<: *paper, label: lstm-64-one-year, history_days: 365}
  - {<<: *paper, name: rnn, label: rnn}
  - {<<: *paper, name: gru, label: gru}
  - {<<: *paper, name: dnn, label: dnn, hidden: [128, 64, 32]}
  - {<<: *paper, name: cnn, label: cnn, hidden: [128, 64, 32], filters: [[32, 5], [8, 3]]}
study:
  title: Day-ahead irradiance with an LSTM, after Liu and Ni.
  data: >-
    Alice Springs weather from January 2009 to September 2018, from the Desert Knowledge Australia Solar Centre
    (https://dkasolarcentre.com.au/download).
  scores: [rmse, mae, training_seconds]
  claims:
    - [lstm-64, rnn, mae]
    - [lstm-64, gru, mae]
    - [lstm-64, cnn, mae]
    - [lstm-64, dnn, mae]
    - [lstm-64, lstm-128, mae]
    - [lstm-64, lstm-128-64, mae]
    - [lstm-64, lstm-128-64-32, mae]
    - [lstm-64, lstm-64-one-year, mae]
  reported: >-
    RMSE and MAE of 153.79 and 77.58 W/m² for the LSTM, 152.89 and 79.44 for the RNN, and 168.71 and 83.74 for the CNN.
    It ranks the LSTM first, though its RNN has the lower RMSE.
  departures:
    - The last days before the test period stop the training, after 30 epochs without gain, and are not learned from.
    - >-
      The paper names no learning rate or starting weights. Here the rate rises to 0.005 and falls along a cosine. Each
      network starts at the mean day, and LSTM and GRU gates start with memories of up to a day.
    - Readings are cleaned, forecasts are zero while the sun is down, and only daylight is scored.
