# @package _global_
env:
  id: HalfCheetah-v5
