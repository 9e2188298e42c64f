"""Markdown tables, as the parts in Rust print them."""


def heading(title: str, *columns: str, words: int = 1) -> None:
    """Starts a table whose first `words` columns hold text, and the others figures."""
    print(f"\n{title}\n")
    row(*columns)
    print("|" + "---|" * words + "--:|" * (len(columns) - words))


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def verdict(target: float, *, is_met: bool) -> str:
    return f"{target}, {'met' if is_met else 'MISSED'}"
