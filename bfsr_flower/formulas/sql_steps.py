"""Pieces of SQL that mean the same in SQLite and PostgreSQL."""

# SQLite reads the word as 0, and PostgreSQL never gets to the number, which it would refuse.
_INFINITY = "COALESCE(NULLIF(CAST('Infinity' AS DOUBLE PRECISION), 0), 9e999)"


def step(body: str, *operands: str) -> str:
    """`body` calls the operands a and b. The limit has each computed once, however deep."""
    named = (f"CAST({own} AS DOUBLE PRECISION) AS {'ab'[i]}" for i, own in enumerate(operands))
    return f"(SELECT {body} FROM (SELECT {', '.join(named)} LIMIT 1) AS step)"


def in_range(logarithm: str, sign: str, value: str) -> str:
    """The value, or zero or infinity where the logarithm of its size is beyond a float's."""
    return (
        f"CASE WHEN {logarithm} < -744 THEN 0.0 WHEN {logarithm} > 709.78 THEN {sign} * "
        f"{_INFINITY} ELSE {value} END"
    )
