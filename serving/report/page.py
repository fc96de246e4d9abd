"""The report as one HTML page that loads nothing. Its pictures are drawn by the template, so they fit any screen."""

from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from thawline.evaluation.report import ALL
from thawline.serving.report.facts import ReportFacts

TEMPLATE = Path(__file__).with_name("report.html.jinja")
FIRST_TIME = 1e8  # a night's `until` under this is a number of rows


def render(facts: ReportFacts) -> str:
    def figure(value: float) -> str:
        return f"{value:.3f}" if facts.is_rating else f"{value:.1%}"

    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {
        "figure": figure,
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "signed": "{:+.1%}".format,
        "night": _night,
    }
    # Consecutive nights of one version, each with its index among all nights.
    segments = [list(group) for _, group in groupby(enumerate(facts.nights), lambda pair: pair[1].version)]
    template = pages.from_string(TEMPLATE.read_text(encoding="utf-8"))
    return template.render(vars(facts), everyone=facts.groups.get(ALL), segments=segments)


def _night(until: float) -> str:
    return f"{datetime.fromtimestamp(until, UTC):%d %b %Y}" if until > FIRST_TIME else f"{until:,.0f} rows"
