"""The stored run: its directory, CSV logs, checkpoints and loading.

Import from the submodules. Those that the command line imports load torch only after validating their input.
"""
