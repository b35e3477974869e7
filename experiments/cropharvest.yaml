# The crop table of the TIML paper, with its network and the authors' rates. Kenya, Brazil and Togo are held out.
#   timl import cropharvest cropharvest/ cropharvest.zarr
# The paper fine-tunes on 250 random batches of 10 + 10 labels. Here each of the 250 steps takes all the labels.
store: cropharvest.zarr
folds: {test_sets: true}
methods:
  [timl, no-forgetfulness, no-encoder, no-metadata, shuffled-metadata, maml, mmaml, scratch, forest, tuned-forest,
   always-positive]
variants:
  pre-training: {method: pretrain, metadata.fields: []}
seeds: [0, 1, 2]
shots: [10, 50, 1000]
draws: 3
settings:
  model.backbone: lstm
  learner: {inner_lr: 0.001, adapt_steps: 250, class_loss: 0}
  metadata.fields: [position, class_group]
  tasks.cell_degrees: 360
  augment:
    {shift: 0, warp: 0, gain: 0, offset: 0, date_offset: 0, row_shift: 0, row_gain: 0, noise: 0, borrowed_gaps: 0}
  forget: {threshold: 0.95, window: 20}
  validation: {every: 1000, episodes: 50}
  train: {steps: 16000, lr: 0.001, final_lr_share: 0.01, weight_decay: 0}
