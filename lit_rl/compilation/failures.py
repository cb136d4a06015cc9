"""Explains why a function is not compiled."""

import logging
import re

log = logging.getLogger("lit_rl")


def report_failure(name: str, cause: str) -> None:
    log.warning("Could not compile the %s, so it runs eagerly: %s", name, cause)


def summarize_error(error: BaseException) -> str:
    """Summarizes a long compilation error in one line."""
    error = getattr(error, "inner_exception", error)
    error_type, text = type(error).__name__, str(error).strip()
    if error_type == "BuildError":
        return text
    if error_type == "InvalidCxxCompiler":
        return "no working C++ compiler was found (install one, or set CXX to its path)."
    if error_type == "CppCompileError":
        output = text.rpartition("Output:")[2].strip().splitlines() or ["no output"]
        return (
            f"the C++ compiler failed: {next((line for line in output if 'error' in line), output[0])[:300]}"
        )
    locations = re.findall(r'File "(.+)", line (\d+)', text)
    location = f" ({':'.join(locations[-1])})" if locations else ""
    return f"{error_type}: {text.partition(chr(10))[0][:300]}{location}"
