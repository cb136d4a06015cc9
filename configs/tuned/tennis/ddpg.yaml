# @package _global_
defaults: [deterministic, _self_]

algorithm:
  saturation_penalty: 0.1  # with 1e-3, more seeds stall, and more policies degrade after their peak

datamodule:
  schedule:
    warmup_share: null
    slow_score: 1.0  # or a slow seed is solved, and stops, before its policy is good
