# Sweeps tau, the update-to-data ratio, the warm-up and the exploration noise of reacher_gaussian.yaml.
config: reacher_gaussian.yaml
trials: 24
seeds: 2
objective: mean
overrides:
  - seed=100
  - max_episodes=10
  - callbacks.soft_update.tau=tag(log,interval(1e-3,0.3))
  - datamodule.schedule.updates=1,2,4
  - datamodule.schedule.warmup_steps=1000,5000,20000
  - exploration.scale=interval(0.1,0.8)
  - callbacks.noise_decay.factor=0.7,0.85,0.997
