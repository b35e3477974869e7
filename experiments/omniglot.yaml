# Grouped Omniglot: 5-way 1-shot within an alphabet, tested on 5 unseen characters of each.
#   timl import images images_background.zip images_evaluation.zip omniglot.zarr --size 28 --invert
store: omniglot.zarr
folds: {classes: 5}
methods: [timl, mmaml, maml, protonet]
seeds: [0, 1, 2]
shots: [1]
settings: {train.steps: 15000, train.episodes_per_step: 4, train.shards: 1, augment.rotate: true}
