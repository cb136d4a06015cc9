format_version: 3
seed: 0
run_dir: resumable/mappo_3
init_from: null
max_episodes: 20000
max_steps: 320
stop_when_solved: true
compile: false
precision: 32-true
threads: 1
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
wandb:
  mode: disabled
  project: lit_rl
  entity: null
  group: null
  name: null
  tags: []
callbacks:
  collector:
    _target_: lit_rl.callbacks.Collector
    policy_lag: 0
  solve_detection:
    _target_: lit_rl.callbacks.SolveDetection
  display:
    _target_: lit_rl.callbacks.Display
  records:
    _target_: lit_rl.callbacks.Records
  statistics:
    _target_: lit_rl.callbacks.Statistics
    every_steps: 1000
  evaluation:
    _target_: lit_rl.callbacks.Evaluation
    every_steps: null
    episodes: 10
  hold_actor:
    _target_: lit_rl.callbacks.HoldActor
    updates: 5000
    release_updates: 20000
  graceful_stop:
    _target_: lit_rl.callbacks.GracefulStop
  wandb:
    _target_: lit_rl.callbacks.WandB
  best_checkpoint:
    _target_: lit_rl.callbacks.BestCheckpoint
  last_checkpoint:
    _target_: lit_rl.callbacks.LastCheckpoint
    every_seconds: 60.0
    every_steps: null
  learning_rate_decay:
    _target_: lit_rl.callbacks.LearningRateDecay
    per: steps
    over: 320
    minimum: 5.0e-05
  horizon:
    _target_: lit_rl.callbacks.HorizonGrowth
    per: steps
    over: 5000
env:
  _target_: lit_rl.envs.tennis.Tennis
  courts: 2
algorithm:
  _target_: lit_rl.algorithms.MAPPO
  networks: shared
  actor:
    _target_: lit_rl.networks.GaussianActor
    hidden:
    - 8
    - 8
    activation: relu
    norm: null
    input_norm: null
    residual_blocks: 0
    std: 0.8
    std_by_state: false
  critic:
    _target_: lit_rl.networks.Value
    hidden:
    - 8
    - 8
    activation: relu
    norm: layer
    input_norm: null
    residual_blocks: 0
  normalizer:
    _target_: lit_rl.networks.Normalizer
    freeze_after: 20000
  gamma: 0.98
  reward_scale: 1.0
  actor_lr: 0.0005
  critic_lr: 0.001
  clip: 0.2
  entropy_bonus: 0.003
  max_grad_norm: 0.5
datamodule:
  _target_: lit_rl.data.rollout.RolloutDataModule
  steps: 200
  env_steps: 20
  epochs: 1
  batch_size: 64
  gae_lambda: 0.9
exploration: null
