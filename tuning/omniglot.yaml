# Forgetfulness and the two learning rates of TIML, on grouped Omniglot: 5-way 1-shot within an alphabet.
#   timl import images images_background.zip images_evaluation.zip omniglot.zarr --size 28 --invert
store: omniglot.zarr
trials: 16
settings: {method: timl, train.steps: 2500, augment.rotate: true}
space:
  forget.threshold: {low: 0.7, high: 1.0}
  forget.window: {low: 5, high: 30}
  learner.inner_lr: {low: 0.02, high: 0.5, log: true}
  train.lr: {low: 0.0003, high: 0.01, log: true}
