format_version: 4
seed: 0
run_dir: n_step_4
init_from: null
max_episodes: 1500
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
  soft_update:
    _target_: lit_rl.callbacks.SoftUpdate
    tau: 0.06
  noise_decay:
    _target_: lit_rl.callbacks.NoiseDecay
    per: steps
    factor: 1.0
    over: 4000
    minimum: 0.08
  learning_rate_decay:
    _target_: lit_rl.callbacks.LearningRateDecay
    per: steps
    over: 30000
    minimum: 0.0002
  horizon_growth: null
env:
  _target_: lit_rl.envs.tennis.Tennis
  courts: 1
algorithm:
  _target_: lit_rl.algorithms.DDPG
  networks: shared
  critics: 2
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
  normalizer: null
  gamma: 0.5
  reward_scale: 10.0
  actor_lr: 0.001
  critic_lr: 0.003
  critic_weight_decay: 0.0
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  target_actor: false
  saturation_penalty: 0.001
datamodule:
  _target_: lit_rl.data.replay.ReplayDataModule
  capacity: 200
  batch_size: 16
  n_step: 3
  store_probability: 1.0
  schedule:
    _target_: lit_rl.data.schedule.Schedule
    env_steps: 20
    updates: 1
    warmup_steps: 50
    env_steps_decay: 1.0
    min_env_steps: 1
    slow_after: 5000
    slow_updates: 15
    slow_env_steps: 30
  priority_exponent: 0.5
exploration:
  _target_: lit_rl.data.noise.OrnsteinUhlenbeckNoise
  scale: 1.0
  theta: 0.5
  sigma:
  - 0.6
  - 1.0
