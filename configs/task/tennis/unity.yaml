# @package _global_
# The score rule for a Unity build of Tennis.
env:
  arena_size: 2
  agents_per_episode: 2
  combine: max
  solved_score: 0.5
