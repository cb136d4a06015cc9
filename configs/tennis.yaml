# Tennis on one court, with the best values found in this project.
# The tuned values are in tuned/tennis/.
defaults:
  - base/run
  - env: tennis
  - task/tennis/common
  - optional task/tennis: ${env}
  - algorithm: ddpg
  - optional tuned/tennis: ${algorithm}
  - _self_

stop_when_solved: true

callbacks:
  statistics:
    every_steps: 1000
