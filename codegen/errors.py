"""The generator's one exception."""


class GenerationError(Exception):
    """A failure whose message is written for the person who ran `gen`."""
