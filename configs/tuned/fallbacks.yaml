# The file to load when tuned/RECIPE/ALGORITHM.yaml does not exist, by recipe:
#   ALGORITHM: NAME   loads tuned/RECIPE/NAME.yaml.
#   _recipe_: OTHER   looks up any other algorithm in tuned/OTHER/, including the fallbacks of OTHER.
# Without a file or a fallback, the values of algorithm/ALGORITHM.yaml apply unchanged.
reacher: {td3: deterministic, d4pg: deterministic, maddpg: ddpg, mappo: ppo}
reacher_batchnorm: {_recipe_: reacher}
reacher_gaussian: {_recipe_: reacher}
tennis: {td3: deterministic, d4pg: deterministic, maddpg: ddpg, mappo: ppo}
tennis_competitive: {td3: deterministic, d4pg: deterministic, maddpg: ddpg, _recipe_: tennis}
tennis_maddpg: {maddpg: ddpg, _recipe_: tennis}
pettingzoo: {td3: deterministic, d4pg: deterministic, maddpg: ddpg, sac: off_policy}
