_target_: lit_rl.envs.unity.Unity
