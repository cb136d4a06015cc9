# Gymnasium's HalfCheetah, which needs MuJoCo. No value is specific to it, so env.id can be any task.
defaults:
  - base/run
  - env: gym
  - optional task/halfcheetah: ${env}
  - algorithm: sac
  - _self_

max_steps: 1e5
stop_when_solved: false

callbacks:
  statistics:
    every_steps: 2000
  evaluation:
    every_steps: 10_000
