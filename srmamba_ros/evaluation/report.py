"""The scores and pictures as one HTML file that needs no other."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from html import escape
from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

from srmamba_ros.evaluation import figures
from srmamba_ros.evaluation.hindsight import Judged
from srmamba_ros.evaluation.scoreboard import MODEL, Example
from srmamba_ros.evaluation.tables import Rows, band_rows, describe, score_rows

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>LiDAR upsampling: evaluation</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1150px; margin: 2em auto; padding: 0 1em; }
img { width: 100%; }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: 1em 0; }
th, td { padding: .25em .8em; text-align: right; border-bottom: 1px solid #ddd; }
th:first-child, td:first-child { text-align: left; white-space: nowrap; }
p { overflow-wrap: anywhere; }
summary { cursor: pointer; }
</style>
<h1>LiDAR upsampling: evaluation</h1>"""

_LEGEND = """Coverage is the share of the withheld returns that have a point within 0.15 m. Off
surface is the share of new points more than 0.3 m from any true surface.
IoU, precision, recall and F1 count 0.1 m voxels. CD, in m², is the sum of the two mean
squared nearest-neighbour distances. MAE is over the whole range image, with 0 for no return, and
matched MAE over the new pixels that have both a predicted and a real return. Ghosts are the
predicted points more than 0.3 m from any real return; see-through, those more than 0.3 m behind
the real return of their own ray; hanging, those over ground that is more than 0.1 m lower. Density
is points out over points in. Objects are whatever stands more than 0.3 m off the ground."""

_HINDSIGHT_LEGEND = """Each sweep is judged by the next ten. A point is confirmed if a later
return lies within 0.15 m of it. It is refuted if it is not confirmed, and a later ray passed within
3 cm of it and returned from well beyond. The rest are unknown, so the refuted points are a lower
bound on the wrong ones. Per return means for each measured return. The row of the measured returns
shows what moving things and errors of alignment do to points that are right."""


def render_report(summary: Mapping[str, Any], example: Example | Judged | None) -> str:
    return "\n".join([_HEAD, *_sections(summary, example), "</html>\n"])


def _sections(summary: Mapping[str, Any], example: Example | Judged | None) -> Iterator[str]:
    yield _tag("p", f"Data: {', '.join(summary['data'])}")
    yield from (_tag("p", line) for line in describe(summary))
    if verdict := summary.get("verdict"):
        yield f"<p>{_tag('strong', verdict)}</p>"
    if example is None:
        return
    yield _table(score_rows("Method", summary["overall"]))
    yield _tag("p", _HINDSIGHT_LEGEND if isinstance(example, Judged) else _LEGEND)

    yield _tag("h2", "By distance")
    yield _image(figures.by_distance(summary), "Each score against range, for each method")
    for method in reversed(summary["bands"]):
        opening = "<details open>" if method == MODEL else "<details>"
        yield f"{opening}{_tag('summary', method)}{_table(band_rows(summary, method))}</details>"

    if study := summary.get("confidence"):
        yield _tag("h2", "Confidence")
        yield _image(
            figures.confidence(summary), "Density against points off surface, and calibration"
        )
        curve = {f"{row['min_confidence']:g}": row for row in study["curve"]}
        deciles = {f"{row['from']:g}–{row['to']:g}": row for row in study["calibration"]}
        yield _table(score_rows("min_confidence", curve))
        yield _table(score_rows("Confidence", deciles))

    yield _tag("h2", "The first sweep")
    yield _tag("p", example.name)
    for title, figure in _pictures(example).items():
        yield _tag("h3", title) + _image(figure, title)


def _pictures(example: Example | Judged) -> dict[str, Figure]:
    if isinstance(example, Judged):
        return {"Green is confirmed, red refuted and grey unknown": figures.verdict_map(example)}
    return {
        "Range images, black where there is no return": figures.range_images(example),
        "From above, in metres, coloured by height": figures.views(example, oblique=False),
        "From an oblique angle": figures.views(example, oblique=True),
        f"Errors: red is over {figures.ERROR_M} m from a real return": figures.error_map(example),
    }


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _table(rows: Rows) -> str:
    lines = (
        "".join(_tag("td" if index else "th", cell) for cell in row)
        for index, row in enumerate(rows)
    )
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"


def _image(figure: Figure, description: str) -> str:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=120)
    data = b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'
