# What each part of the default adds on crops.
store: cawa.zarr
folds: {leave_out: region}
methods: [timl-kernel, kernel]
variants:
  no position: {metadata.fields: [class]}
  no forgetfulness: {forget.enabled: false}
  no class head: {learner.class_loss: 0}
  no augmentation:
    augment:
      {shift: 0, warp: 0, gain: 0, offset: 0, date_offset: 0, row_shift: 0, row_gain: 0, noise: 0, borrowed_gaps: 0}
shots: [1, 10]
draws: 5
settings: {train.steps: 1000, train.compile: true}
