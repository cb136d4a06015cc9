# @package _global_
algorithm:
  initial_alpha: 0.02  # ML-Agents advises rewards within ±1, which a larger entropy bonus would dominate
