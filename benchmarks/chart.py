"""Prints docs/reference/speed.svg, from the tables of docs/reference/performance.md."""

from pathlib import Path

# The first cell of a table's row, and the bar's label. Models are timed beside other engines.
MODELS = {
    "resnet50": "ResNet-50",
    "transformer": "Transformer",
    "mobilenet_v2": "MobileNetV2",
    "lstm": "LSTM",
    "recommender": "Recommender",
}
OTHERS = {
    "Runnel as parameter servers and workers": "ParameterServerStrategy",
    "one 64 MB tensor": "64 MB between tasks, one host",
    "all-reduce, 64 MB": "64 MB all-reduce, one host",
    "chain": "5,000 small ops",
}
PEERS = ["XLA", "LiteRT", "OpenVINO"]
LEFT, TOP, ROW, WIDTH = 220, 40, 34, 400
# Legible on both light and dark pages.
INK, FILL = "#768390", "#2f81f7"


def speed_ups() -> list[tuple[float, str, tuple[float, str] | None]]:
    """Over stock: Runnel's with the bar's label, and the best peer's with its name."""
    page = (Path(__file__).parents[1] / "docs/reference/performance.md").read_text()
    rows: dict[str, list[str]] = {}
    for line in page.splitlines():
        key, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        rows.setdefault(key, cells)
    bars: list[tuple[float, str, tuple[float, str] | None]] = []
    for key, label in MODELS.items():
        _batch, stock, *peers, ours, _ratio = rows[key]
        best = max((float(stock) / float(ms), name) for ms, name in zip(peers, PEERS, strict=True) if ms)
        bars.append((float(stock) / float(ours), label, best))
    for key, label in OTHERS.items():
        bars.append((next(float(cell[:-1]) for cell in rows[key] if cell.endswith("×")), label, None))
    return sorted(bars, key=lambda bar: bar[0])


def print_bar(top: int, width: float, fill: str, text: str) -> None:
    print(f'<rect x="{LEFT}" y="{top}" width="{width:.0f}" height="13" fill="{fill}"/>')
    print(f'<text x="{LEFT + width + 6:.0f}" y="{top + 11}">{text}</text>')


def main() -> None:
    figures = speed_ups()
    unit = WIDTH / figures[-1][0]
    bottom = TOP + ROW * len(figures)
    looks = f'width="{LEFT + WIDTH + 50}" height="{bottom + 24}" font-family="sans-serif" font-size="13"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {looks} fill="{INK}">')
    print('<text x="8" y="20" font-weight="bold">Times as fast as TensorFlow 2.19, on two cores</text>')
    for row, (figure, label, peer) in enumerate(figures):
        top = TOP + ROW * row
        print(f'<text x="{LEFT - 8}" y="{top + 11}" text-anchor="end">{label}</text>')
        print_bar(top, figure * unit, FILL, f"{figure:.1f}×")
        if peer is not None:
            print_bar(top + 14, peer[0] * unit, INK, f"{peer[0]:.1f}× {peer[1]}")
    stock = round(LEFT + unit)
    print(f'<path d="M{stock} {TOP - 6}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>')
    print(f'<text x="{stock}" y="{bottom + 15}" text-anchor="middle">TensorFlow</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
