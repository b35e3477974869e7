# Meta-batches that span as many superclasses as they can, against those drawn at random. Every episode is hard, so that
# it belongs to one superclass.
store: cifar100.zarr
folds: {clusters: 5}
variants:
  diverse: {sampler.kind: diverse}
  random: {sampler.kind: random}
seeds: [0, 1, 2]
shots: [5]
episodes: 400
noise_batches: 100
settings: {method: protonet, train.steps: 1250, tasks.hard: 1, tasks.cluster_size: [5, 5], validation.share: 0}
