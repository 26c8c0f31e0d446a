group: causal_suite
task:
  - cnn_dm_causal
  - cmrc2018_causal
  - openended_difficulty
  - openended_length
metadata:
  version: 1
