# How many counties are forgotten by the paper's rule, in about its 1,000 epochs. With no validation, there is no refit.
store: soy.zarr
folds: {temporal: [2015, 2015]}
methods: [timl]
seeds: [0, 1, 2]
shots: [10]
settings: {train.steps: 20000, train.compile: true, forget.threshold: 4, validation.share: 0}
