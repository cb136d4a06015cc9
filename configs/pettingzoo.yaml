# A starting point for any PettingZoo parallel environment with continuous actions: set env.id and env.kwargs.
# The tuned values are in tuned/pettingzoo/.
defaults:
  - base/run
  - env: pettingzoo
  - algorithm: maddpg
  - optional tuned/pettingzoo: ${algorithm}
  - _self_

max_steps: 3e5
