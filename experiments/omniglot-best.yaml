# Beyond the paper: the test of omniglot.yaml, with each drawing scored on its own. Training episodes tell more
# characters apart than the test does, as many as the smallest alphabet has left.
store: omniglot.zarr
folds: {classes: 5}
variants:
  best:
    tasks: {way: 9, queries: 9}
    method: timl-protonet
    forget.enabled: false
shots: [1]
settings:
  augment.rotate: true
  validation.every: 2500
  train: {steps: 15000, episodes_per_step: 4, shards: 1, lr: 0.002, checkpoint_every: 1000}
