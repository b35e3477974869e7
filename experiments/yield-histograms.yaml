# The yield table of the TIML paper, with its two networks and its rates.
#   timl import histograms histogram_all_full.npz histograms.zarr
store: histograms.zarr
folds: {temporal: [2011, 2015]}
methods: [timl, maml, network, deep-gp, county-mean, trend]
variants:
  timl, cnn: {method: timl, model.backbone: yield-cnn}
  maml, cnn: {method: maml, model.backbone: yield-cnn}
  network, cnn: {method: pretrain, model.backbone: yield-cnn, learner.adapt_steps: 0}
seeds: [0, 1, 2]
shots: [10]
settings:
  model.backbone: yield-lstm
  learner: {inner_lr: 0.0001, adapt_steps: 15}
  forget: {threshold: 4, window: 20}
  validation.every: 1000
  train: {steps: 25000, lr: 0.0001, final_lr_share: 0.1, weight_decay: 0}
