# Reference recipe: DDPG with batch norm and alternating collection and update phases, for 300 episodes.
# The tuned values are in tuned/reacher_batchnorm/.
defaults:
  - base/run
  - env: reacher
  - optional task/reacher: ${env}
  - algorithm: ddpg
  - optional tuned/reacher_batchnorm: ${algorithm}
  - _self_

max_episodes: 300
stop_when_solved: false

callbacks:
  best_checkpoint:
    monitor: rolling_mean  # as in the reference
