_target_: lit_rl.envs.reacher.Reacher
