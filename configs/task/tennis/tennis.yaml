# @package _global_
callbacks:
  best_checkpoint:
    evaluation_budget: 0.33  # a simulator step costs far less than the updates per step
