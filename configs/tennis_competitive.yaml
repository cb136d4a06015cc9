# Competitive Tennis, trained by self-play against a pool of earlier snapshots.
# The tuned values are in tuned/tennis_competitive/.
defaults:
  - base/run
  - env: tennis_match
  - algorithm: ddpg
  - optional tuned/tennis_competitive: ${algorithm}
  - _self_

max_episodes: null  # overrides tuned/tennis/ppo.yaml
max_steps: 1e6

callbacks:
  self_play:
    _target_: lit_rl.callbacks.SelfPlay
