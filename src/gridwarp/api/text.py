"""Small pieces of what plans and profiles print."""

_PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6}


def amount(number: float, unit: str) -> str:
    """Such as "12.5 MB"."""
    prefix = next((p for p, size in _PREFIXES.items() if number >= size), "µ" if number else "")
    return f"{float(f'{number / _PREFIXES[prefix]:.3g}'):g} {prefix}{unit}"


def printable(name: str) -> str:
    """A user's name, with nothing in it that a terminal would act on."""
    return name if name.isprintable() else repr(name)
