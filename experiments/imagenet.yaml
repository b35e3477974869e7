# Random, mixed and hard training, 5-way 5-shot, on 15 WordNet clusters of 10 classes of 100 images.
#   timl import images train/ imagenet.zarr --hierarchy wordnet.is_a.txt --clusters 15 --cluster-size 10 25
store: imagenet.zarr
folds: {clusters: 3}
variants:
  maml random: {method: maml, tasks.hard: 0}
  maml mixed: {method: maml, tasks.hard: 0.5}
  maml hard: {method: maml, tasks.hard: 1}
  protonet random: {method: protonet, tasks.hard: 0}
  protonet mixed: {method: protonet, tasks.hard: 0.5}
  protonet hard: {method: protonet, tasks.hard: 1}
shots: [5]
settings: {train.steps: 7500, validation.by: clusters, validation.share: 0.2, validation.every: 500}
