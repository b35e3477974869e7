# Training on the superclasses next to a held-out one, against training on all 19 others. The levels above the
# superclasses, in cifar100-upper-levels.csv, are no part of CIFAR-100: a language model grouped them by their names.
store: cifar100.zarr
folds: {each_cluster: [large_carnivores, vehicles_2, insects, fruit_and_vegetables]}
variants:
  near: {sampler.near_classes: [FOLD], sampler.near_share: 0.15}
  all: {}
shots: [5]
episodes: 100
score_every: 125
settings: {method: protonet, train.steps: 1250, tasks.hard: 1, tasks.cluster_size: [5, 5], validation.share: 0}
