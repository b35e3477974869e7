# Forgetfulness and the two learning rates of TIML, on US soybean. The threshold is an RMSE in bushels an acre.
#   timl import table soybean.csv soy.zarr --target yield_bu_ac --features 'avg*' --features 'Z*' --features SM_WHC \
#       --join counties.csv --task adm_id --group state --year year
store: soy.zarr
trials: 24
settings: {method: timl, train.steps: 800}
space:
  forget.threshold: {low: 2, high: 7}
  forget.window: {low: 1, high: 3}
  learner.inner_lr: {low: 0.003, high: 0.3, log: true}
  train.lr: {low: 0.0003, high: 0.01, log: true}
