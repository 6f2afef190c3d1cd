# For up to a few hours: a small model that a CPU can train. egs/librispeech/conf has larger ones.
# With a lexicon, try phones, as its mini_quick.yaml does for English.
features:
  num_bins: 40
text:
  case: lower
  punctuation: remove
tokens:
  kind: char
model:
  class: gconv
  options: {dim: 160, layers: 6, frontend_channels: 24}
  subtract_utterance_mean: true
augment:
  freq_mask_share: 0.15
  freq_warp: 0.04
optim:
  name: muon
  lr: 0.005
  weight_decay: 0.1
  warmup_share: 0.05
  decay: linear
train:
  epochs: 30
  batch_seconds: 50
  dev_seconds: 1200
