format_version: 4
seed: 0
run_dir: padding_4
init_from: null
max_episodes: null
max_steps: 80
stop_when_solved: true
compile: false
precision: 32-true
threads: 1
trainer:
  accelerator: auto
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
    policy_lag: 1
  solve_detection:
    _target_: lit_rl.callbacks.SolveDetection
  display:
    _target_: lit_rl.callbacks.Display
  records:
    _target_: lit_rl.callbacks.Records
  statistics:
    _target_: lit_rl.callbacks.Statistics
    every_steps: 10000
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
  soft_update:
    _target_: lit_rl.callbacks.SoftUpdate
    tau: 0.02
env:
  _target_: lit_rl.envs.pettingzoo.PettingZoo
  id: mpe/simple_speaker_listener-v4
  kwargs:
    continuous_actions: true
  copies: 1
algorithm:
  _target_: lit_rl.algorithms.SAC
  networks: separate
  critics: 2
  combine_critics: min
  critic_share: null
  actor:
    _target_: lit_rl.networks.GaussianActor
    hidden:
    - 8
    - 8
    activation: relu
    norm: layer
    input_norm: null
    residual_blocks: 0
    std: 1.0
    std_by_state: true
  critic:
    _target_: lit_rl.networks.Critic
    hidden:
    - 8
    - 8
    activation: relu
    norm: layer
    input_norm: null
    residual_blocks: 0
    action_layer: 0
    action_scale: 1.0
  normalizer: null
  gamma: 0.5
  reward_scale: 1.0
  actor_lr: 0.001
  critic_lr: 0.001
  critic_weight_decay: 0.0
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  initial_alpha: 0.3
  alpha_lr: 0.0005
  entropy_per_action: -0.5
datamodule:
  _target_: lit_rl.data.replay.ReplayDataModule
  capacity: 200
  batch_size: 16
  n_step: 3
  store_probability: 1.0
  priority_exponent: 0.0
  importance_exponent: 0.4
  importance_steps: null
  schedule:
    _target_: lit_rl.data.schedule.Schedule
    env_steps: 20
    updates: 1
    warmup_steps: 50
    warmup_share: 0.1
    env_steps_decay: 1.0
    min_env_steps: 1
    slow_after: null
    slow_updates: 1
exploration: null
