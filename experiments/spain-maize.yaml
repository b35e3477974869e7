# The yield LSTM of the TIML paper, on the series of Spanish provinces.
store: spain.zarr
folds: {temporal: [2016, 2020]}
methods: [timl, maml, network, deep-gp, county-mean, trend]
shots: [10]
settings: {model.backbone: yield-lstm, train: {steps: 500, episodes_per_step: 8, shards: 1, compile: true}}
