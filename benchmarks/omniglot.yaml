# The paper's Omniglot network, for timing: four convolutions of 64 channels, with FiLM on the last two. A step is 32
# second-order episodes, 5-way 1-shot with 5 queries. Use it on any store of 28 x 28 grey images.
model: {backbone: conv4, hidden: [64, 64, 64, 64], dropout: 0, encoder_dropout: 0}
learner: {inner_lr: 0.01, inner_steps: 1}
tasks: {way: 5, shots: 1, queries: 5}
forget: {enabled: false}
validation: {share: 0}
train: {steps: 200, episodes_per_step: 32, shards: 2, lr: 0.001}
