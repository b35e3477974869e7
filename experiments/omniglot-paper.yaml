# The paper's figure for grouped Omniglot, with the authors' rates and batch statistics.
store: omniglot.zarr
folds: {classes: 5}
methods: [timl]
shots: [1]
settings:
  model: {backbone: conv4, batch_statistics: true}
  learner: {inner_lr: 0.1, adapt_steps: 1}
  augment.rotate: true
  validation.every: 2000
  train: {steps: 60000, episodes_per_step: 4, shards: 1, lr: 0.001, weight_decay: 0, checkpoint_every: 1000}
