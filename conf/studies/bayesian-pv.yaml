name: bayesian-pv
kind: pv
timezone: Australia/Brisbane
unit: kW
capacity: 433.44
location: {latitude: -27.496, longitude: 153.016}
# Set the column names to those of your export.
target: {path: uq-centre.csv, column: power, unit: W}
inputs:
  - path: uq-centre.csv
    role: measured
    columns: {ghi: insolation, temp_air: temperature, relative_humidity: humidity, wind_speed: windspeed}
forecast: {step: 15min, resample: pick, issue: "*/15 * * * *", covers: 15min, window: "07:00-18:00"}
evaluation: {test_fraction: 0.2, interval: 0.8, final_fit: false}
models:
  - {name: bnn, inputs: weather, context: 8h, batch_size: 128, epochs: 60, patience: 20, calibrate: false}
  - name: normal
    base: {name: cnn, inputs: weather, context: 8h, loss: mse, batch_size: 128, epochs: 60, patience: 20}
    calibrate: false
  - {name: persistence-interval, readings: 10, calibrate: false}
study:
  title: PV intervals by a Bayesian neural network, after Han.
  data: >-
    One-minute power and weather of the UQ Centre in Brisbane for 2012 and 2013, from the University of Queensland
    (http://solar.uq.edu.au/user/reportPower.php).
  scores: [pinball, winkler, picp]
  intervals: [0.8, 0.9]
  claims:
    - [bnn, normal, pinball]
    - [bnn, persistence-interval, pinball]
    - [bnn, normal, winkler]
    - [bnn, persistence-interval, winkler]
  departures:
    - >-
      Where the paper is silent: the autoencoder is pretrained layer by layer, training is Bayes by backprop with a
      learned noise scale, and the layers' sizes are wattcast's defaults.
    - The normal rival surrounds a CNN's point forecast. The persistence interval uses the last ten readings.
    - The last fifth of the data is the test period.
