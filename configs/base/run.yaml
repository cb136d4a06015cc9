# @package _global_
# The base of every recipe. A setting that a component omits gets its constructor's default.
format_version: 5
seed: 0
run_dir: null  # null: a new directory under runs/
init_from: null  # a run, or a checkpoint in one, that provides the initial weights
max_episodes: null
max_steps: null  # transitions, over all slots and ranks
stop_when_solved: true
compile: true  # or false, or cuda_graph
precision: 32-true  # or bf16-mixed; auto selects it if the hardware supports it
threads: 1  # torch's threads in each operation; at 1, a built-in update runs its tasks on two cores

trainer:
  accelerator: auto  # CUDA if available, else CPU
  devices: 1  # per node
  num_nodes: 1
  strategy: auto

wandb:
  mode: disabled  # or offline, or online
  project: lit_rl
  entity: null
  group: null
  name: null  # null: the run directory's name
  tags: []

# Keyed by name, so that each can be changed, replaced, added, or removed with null.
callbacks:
  collector:
    _target_: lit_rl.callbacks.Collector
  solve_detection:
    _target_: lit_rl.callbacks.SolveDetection
  display:
    _target_: lit_rl.callbacks.Display
  records:
    _target_: lit_rl.callbacks.Records
  statistics:
    _target_: lit_rl.callbacks.Statistics
  evaluation:
    _target_: lit_rl.callbacks.Evaluation
    every_steps: null  # off
  hold_actor:  # only with init_from, and only if that is an imported actor
    _target_: lit_rl.callbacks.HoldActor
  graceful_stop:
    _target_: lit_rl.callbacks.GracefulStop
  wandb:
    _target_: lit_rl.callbacks.WandB
  best_checkpoint:
    _target_: lit_rl.callbacks.BestCheckpoint
  last_checkpoint:
    _target_: lit_rl.callbacks.LastCheckpoint
