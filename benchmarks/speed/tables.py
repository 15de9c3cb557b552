from collections.abc import Iterable, Sequence

Row = Sequence[str]


def markdown(rows: Iterable[Row]) -> str:
    """The first row is the header, and the first column holds names."""
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(header[1:])], *body))


def compared(ours: float, theirs: float, form: str) -> Row:
    return format(ours, form), format(theirs, form), f"{ours / theirs:.2f}"
