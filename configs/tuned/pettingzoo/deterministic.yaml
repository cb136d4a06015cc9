# @package _global_
# Shared by DDPG, MADDPG, TD3 and D4PG on this task.
defaults: [off_policy, _self_]

algorithm:
  target_actor: false
  saturation_penalty: 1e-2

exploration:
  scale: 0.5

callbacks:
  noise_decay:
    per: steps
    over: 2e5
    minimum: 0.1
