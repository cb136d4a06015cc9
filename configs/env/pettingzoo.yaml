_target_: lit_rl.envs.pettingzoo.PettingZoo
id: ???  # such as mpe/simple_spread-v4, or a module with a parallel_env
