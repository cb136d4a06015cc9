_target_: lit_rl.envs.tennis_match.TennisMatch
