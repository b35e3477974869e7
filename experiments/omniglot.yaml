# Grouped Omniglot: 5-way 1-shot within an alphabet, tested on 5 unseen characters of each, as in omniglot-paper.yaml.
store: omniglot.zarr
folds: {classes: 5}
methods: [timl, mmaml, maml]
seeds: [0, 1, 2]
shots: [1]
settings:
  model: {backbone: conv4, batch_statistics: true}
  learner: {inner_lr: 0.1, adapt_steps: 1}
  augment.rotate: true
  validation.every: 1000
  train: {steps: 15000, episodes_per_step: 4, shards: 1, lr: 0.001, weight_decay: 0, checkpoint_every: 1000}
