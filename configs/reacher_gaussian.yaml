# Reference recipe: DDPG with Gaussian noise, for 500 episodes.
# The tuned values are in tuned/reacher_gaussian/.
defaults:
  - base/run
  - env: reacher
  - optional task/reacher: ${env}
  - algorithm: ddpg
  - optional tuned/reacher_gaussian: ${algorithm}
  - _self_

max_episodes: 500
stop_when_solved: false

callbacks:
  best_checkpoint:
    monitor: rolling_mean  # as in the reference
