# @package _global_
# The score rule for a Unity build of Reacher.
env:
  agents_per_episode: all
  combine: mean
  solved_score: 30.0
