# How many crop tasks are forgotten by the paper's rule, in about its 1,000 epochs.
store: cawa.zarr
folds: {leave_out: region}
methods: [timl]
shots: [10]
draws: 3
settings: {train.steps: 5000, train.compile: true, forget.threshold: 0.95}
