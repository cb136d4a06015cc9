# A starting point for any Unity scene with continuous actions: set env.path, or press Play in the Editor.
defaults:
  - base/run
  - env: unity
  - algorithm: sac
  - optional tuned/unity: ${algorithm}
  - _self_

max_steps: 5e5
