"""Runs updates and policies as compiled graphs. `docs/architecture.md` describes the two routes.

Traced, on the CPU: `tracing` records a `graph`, and `guards` tell when it is stale. `program_cache` has the
`builder` turn it into a program, for the `runtime`. `traced_cycle` and `policy_forward` join these.

Through dynamo: `compiled_function` and `graph_call`.
"""
