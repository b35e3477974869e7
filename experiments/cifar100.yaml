# Random, mixed and hard training, 5-way 5-shot. The superclasses are split 12 / 3 / 5.
store: cifar100.zarr
folds: {clusters: 5}
variants:
  maml random: {method: maml, tasks.hard: 0}
  maml mixed: {method: maml, tasks.hard: 0.5}
  maml hard: {method: maml, tasks.hard: 1}
  protonet random: {method: protonet, tasks.hard: 0}
  protonet mixed: {method: protonet, tasks.hard: 0.5}
  protonet hard: {method: protonet, tasks.hard: 1}
shots: [5]
settings: {train.steps: 1250, tasks.cluster_size: [5, 5], validation.by: clusters, validation.every: 250}
