_target_: lit_rl.envs.gym.Gym
id: ???  # such as Hopper-v5, my_module:MyTask-v0 or my_module.MyEnv
