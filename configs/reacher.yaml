# Reacher with 20 arms, with the best values found in this project.
# env.arms=1 gives the one-arm version of Udacity's Deep RL Nanodegree.
# The tuned values are in tuned/reacher/.
defaults:
  - base/run
  - env: reacher
  - optional task/reacher: ${env}
  - algorithm: ddpg
  - optional tuned/reacher: ${algorithm}
  - optional bfloat16: ${env}_${algorithm}
  - _self_

max_episodes: 500
stop_when_solved: true
