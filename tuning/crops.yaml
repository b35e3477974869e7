# Forgetfulness and the two learning rates of TIML, on the Central Asian fields.
#   timl import table cawa.csv cawa.zarr --id sample_id --label label_1 --series 'ndvi_doy*' --group region --group year
store: cawa.zarr
trials: 24
settings: {method: timl, train.steps: 500}
space:
  forget.threshold: {low: 0.9, high: 1.0}
  forget.window: {low: 2, high: 8}
  learner.inner_lr: {low: 0.01, high: 0.5, log: true}
  train.lr: {low: 0.0005, high: 0.02, log: true}
