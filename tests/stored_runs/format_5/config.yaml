format_version: 5
seed: 0
run_dir: format_5
init_from: null
max_episodes: 500
max_steps: 4400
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
    monitor: auto
    evaluation_budget: 0.05
  last_checkpoint:
    _target_: lit_rl.callbacks.LastCheckpoint
    every_seconds: 60.0
    every_steps: null
  soft_update:
    _target_: lit_rl.callbacks.SoftUpdate
    tau: 0.1
  noise_decay:
    _target_: lit_rl.callbacks.NoiseDecay
    per: steps
    factor: 1.0
    over: 70000
    minimum: 0.05
  learning_rate_decay:
    _target_: lit_rl.callbacks.LearningRateDecay
    per: score
    factor: 1.0
    over: 40
    minimum: 5.0e-06
env:
  _target_: lit_rl.envs.reacher.Reacher
  arms: 2
  goal_size: 5.0
  goal_speed: 1.0
  goal_height: -1.0
algorithm:
  _target_: lit_rl.algorithms.DDPG
  networks: shared
  actor:
    _target_: lit_rl.networks.Actor
    hidden:
    - 8
    - 8
    activation: relu
    norm: null
    input_norm: null
    residual_blocks: 0
  critic:
    _target_: lit_rl.networks.Critic
    hidden:
    - 8
    - 8
    activation: silu
    norm: layer
    input_norm: null
    residual_blocks: 0
    action_layer: 0
    action_scale: 5.0
  normalizer:
    _target_: lit_rl.networks.Normalizer
    limit: 10.0
    whiten: true
    freeze_after: 40000
  gamma: 0.92
  reward_scale: 10.0
  actor_lr: 0.001
  critic_lr: 0.001
  critics: 1
  combine_critics: min
  critic_share: null
  critic_weight_decay: 0.0
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  target_actor: false
  saturation_penalty: 0.005
datamodule:
  _target_: lit_rl.data.replay.ReplayDataModule
  schedule:
    _target_: lit_rl.data.schedule.Schedule
    env_steps: 550
    updates: 2
    warmup_steps: 100
    warmup_share: null
    env_steps_decay: 1.0
    min_env_steps: 1
    slow_after: 2000
    slow_updates: 2
    slow_score: 38.3
    slow_env_steps: 250
  capacity: 100
  batch_size: 16
  n_step: 1
  store_probability: 1.0
  priority_exponent: 0.0
  importance_exponent: 0.4
  importance_steps: null
exploration:
  _target_: lit_rl.data.noise.OrnsteinUhlenbeckNoise
  scale: 1.0
  seed: null
  theta: 0.5
  sigma: 0.87
  mu: 0.0
