"""Small help with text that users read."""


def counted(number: int, noun: str) -> str:
    """Such as "1 task" or "1,024 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
