"""Programs whose every step is an ATen operation, so that tests need not wait for a compiler."""

from concurrent.futures import Future

from lit_rl.compilation.builder.inductor import allocate_inputs, build_module
from lit_rl.compilation.builder.step_recorder import StepRecorder


def request_aten_program(graph):
    future, module = Future(), build_module(graph)
    future.set_result(StepRecorder().record(lambda inputs: module(*inputs), allocate_inputs(graph)))
    return future
