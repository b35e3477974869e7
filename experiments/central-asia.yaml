# The crop comparison of the TIML paper, with each region left out in turn.
store: cawa.zarr
folds: {leave_out: region}
methods:
  [timl, no-forgetfulness, no-encoder, no-metadata, shuffled-metadata, maml, mmaml, pretrain, scratch, forest,
   tuned-forest, always-positive]
seeds: [0, 1, 2]
shots: [1, 5, 10]
draws: 3
settings: {train.steps: 500, train.compile: true, forget.threshold: 0.95}
