_target_: lit_rl.envs.tennis.Tennis
