# What each part of the default adds on yields, and how often its intervals hold the truth.
store: soy.zarr
folds: {temporal: [2011, 2015]}
methods: [timl-kernel, kernel]
variants:
  no forgetfulness: {forget.enabled: false}
  no noise: {augment.noise: 0}
shots: [20]
