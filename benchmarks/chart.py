"""Prints docs/reference/speed.svg, from the tables of docs/reference/performance.md."""

from pathlib import Path

# The first cell of a table's row, and the bar's label.
BARS = {
    "resnet50": "ResNet-50",
    "transformer": "Transformer",
    "mobilenet_v2": "MobileNetV2",
    "Runnel as parameter servers and workers": "ParameterServerStrategy",
    "lstm": "LSTM",
    "one 64 MB tensor": "64 MB between tasks, one host",
    "recommender": "Recommender",
    "all-reduce, 64 MB": "64 MB all-reduce, one host",
    "chain": "5,000 small ops",
}
LEFT, TOP, ROW, WIDTH = 220, 40, 26, 400
# Legible on both light and dark pages.
INK, FILL = "#768390", "#2f81f7"


def speed_ups() -> dict[str, float]:
    page = (Path(__file__).parents[1] / "docs/reference/performance.md").read_text()
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in page.splitlines()]
    return {
        label: next(float(cell[:-1]) for row in rows if row[0] == key for cell in row if cell.endswith("×"))
        for key, label in BARS.items()
    }


def main() -> None:
    figures = speed_ups()
    unit = WIDTH / max(figures.values())
    bottom = TOP + ROW * len(figures)
    looks = f'width="{LEFT + WIDTH + 50}" height="{bottom + 24}" font-family="sans-serif" font-size="13"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {looks} fill="{INK}">')
    print('<text x="8" y="20" font-weight="bold">Times as fast as TensorFlow 2.19, on two cores</text>')
    for row, (label, figure) in enumerate(sorted(figures.items(), key=lambda item: item[1])):
        top, width = TOP + ROW * row, round(figure * unit)
        print(f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{label}</text>')
        print(f'<rect x="{LEFT}" y="{top}" width="{width}" height="18" fill="{FILL}"/>')
        print(f'<text x="{LEFT + width + 6}" y="{top + 14}">{figure:g}×</text>')
    stock = round(LEFT + unit)
    print(f'<path d="M{stock} {TOP - 6}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>')
    print(f'<text x="{stock}" y="{bottom + 15}" text-anchor="middle">TensorFlow</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
