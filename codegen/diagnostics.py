"""Turns a compiler's log into an error that points at the template."""

import re

from .errors import GenerationError
from .render import Module

# NVRTC writes "file(12): error" and the host's compiler "file:12:3: error".
_PLACE = r"(?P<file>[\w.]+)(?:\((?P<nvrtc>\d+)\)|:(?P<host>\d+):\d+)"
_ERROR = re.compile(_PLACE + r": (?:fatal |catastrophic )?error[^:]*: (?P<message>.*)")
_MOST_SHOWN = 5


def compile_error(module: Module, log: str) -> GenerationError:
    errors = dict.fromkeys(_describe(module, match) for match in _ERROR.finditer(log))
    shown = list(errors)[:_MOST_SHOWN] or [log.strip()]
    if len(errors) > _MOST_SHOWN:
        shown.append(f"... and {len(errors) - _MOST_SHOWN} more")
    return GenerationError("\n\n".join([f"{module.name}.cu did not compile.", *shown]))


def _describe(module: Module, match: re.Match[str]) -> str:
    name, number = match["file"], int(match["nvrtc"] or match["host"])
    lines = [f"{name}:{number}: {match['message']}"]
    generated = name == f"{module.name}.cu"
    text = module.source.text if generated else module.headers.get(name, "")
    lines += [f"    {line.strip()}" for line in text.split("\n")[number - 1 : number] if line]
    if generated:
        lines += [f"  from {origin}" for origin in module.source.origins[number - 1 : number]]
    return "\n".join(lines)
