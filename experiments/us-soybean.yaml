# The yield comparison of the TIML paper: each year is forecast from earlier ones.
store: soy.zarr
folds: {temporal: [2011, 2015]}
methods: [timl, no-metadata, maml, network, deep-gp, forest, county-mean, trend]
seeds: [0, 1, 2]
shots: [1, 5, 10]
settings: {train.steps: 500, train.compile: true}
