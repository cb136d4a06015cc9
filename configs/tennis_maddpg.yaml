# Reference recipe: DDPG for both rackets, for 1,500 episodes. The reference calls it MADDPG, but it has
# no centralized critic; algorithm=maddpg adds one.
# The tuned values are in tuned/tennis_maddpg/.
defaults:
  - base/run
  - env: tennis
  - task/tennis/common
  - optional task/tennis: ${env}
  - algorithm: ddpg
  - optional tuned/tennis_maddpg: ${algorithm}
  - _self_

stop_when_solved: false

callbacks:
  best_checkpoint:
    monitor: rolling_mean  # as in the reference
