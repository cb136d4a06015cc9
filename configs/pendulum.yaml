# Gymnasium's Pendulum. No value is specific to it, so env.id can be any task.
defaults:
  - base/run
  - env: gym
  - optional task/pendulum: ${env}
  - algorithm: sac
  - _self_

max_steps: 2e4
stop_when_solved: false

callbacks:
  statistics:
    every_steps: 500
  evaluation:
    every_steps: 2000
