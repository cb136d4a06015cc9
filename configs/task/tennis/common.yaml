# @package _global_
# Not in the recipes, since they take precedence over tuned/, and tuned/tennis/ppo.yaml increases this limit.
max_episodes: 1500
