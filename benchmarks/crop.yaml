# The paper's crop classifier, for timing: an LSTM of 128 and a hidden layer of 128, with FiLM on the input and after
# each. A step is 32 second-order episodes of 20 support and 8 query series. Use it on any store of 12 steps x 18 bands,
# such as the one that random_store.py writes. What a plain meta-learning loop would not do is switched off.
model: {backbone: lstm, recurrent: 128, hidden: [128], dropout: 0, encoder_dropout: 0}
learner: {inner_lr: 0.01, inner_steps: 1, class_loss: 0}
tasks: {shots: 10, queries: 8, zero_shot: 0}
augment:
  {shift: 0, warp: 0, gain: 0, offset: 0, date_offset: 0, row_shift: 0, row_gain: 0, noise: 0, borrowed_gaps: 0}
forget: {enabled: false}
validation: {share: 0}
train: {steps: 200, episodes_per_step: 32, shards: 2, lr: 0.001}
