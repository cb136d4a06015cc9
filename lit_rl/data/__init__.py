"""Experience: transitions, their row layout, replay and rollout buffers, returns and samplers.

Import from the modules, so that only those that need Lightning and TorchRL load them.
"""
