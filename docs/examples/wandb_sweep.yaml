# A W&B sweep config. Run `wandb sweep docs/examples/wandb_sweep.yaml`, then `wandb agent` with the printed id.
method: bayes
metric:
  name: best_rolling_mean
  goal: maximize
parameters:
  callbacks.soft_update.tau:
    distribution: log_uniform_values
    min: 0.001
    max: 0.3
  datamodule.schedule.updates:
    values: [20, 40, 80]
  algorithm.actor.hidden:
    values: [[64, 64], [128, 128]]
command:
  - ${env}
  - ${interpreter}
  - -m
  - lit_rl
  - fit
  - --config
  - reacher.yaml
  - wandb.mode=online
  - max_episodes=20
  - ${args_no_hyphens}
