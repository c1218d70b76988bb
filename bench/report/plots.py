"""The figures of docs/performance.md."""

from collections.abc import Callable, Iterable

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .lab import LINKS, SWEPT_CODECS
from .results import LARGE, LINK_NAMES, Results, Row, size_name

SPEED_UP = "speed-up over the fastest fp32 all-reduce"
CODECS = "MPI", *SWEPT_CODECS


def plain_logs(axes: Axes, which: str) -> None:
    axes.set(**{f"{letter}scale": "log" for letter in which})
    for axis in (getattr(axes, f"{letter}axis") for letter in which):
        if axis.axis_name == "y" and axes.get_ylim()[1] < 1000:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def trace(axes: Axes, xs: Iterable[float], rows: list[Row], codec: str) -> None:
    style = "k:x" if codec == "auto" else "o-"
    axes.plot(list(xs), [row["vs_exact"] for row in rows], style, label=codec, markersize=4)


def link_speed(results: Results) -> Figure:
    figure, axes = plt.subplots(figsize=(7, 3.8))
    for codec in CODECS:
        trace(
            axes,
            range(len(LINKS)),
            [results.row(f"sizes-{link}", size=LARGE, codec=codec) for link in LINKS],
            codec,
        )
    plain_logs(axes, "y")
    axes.set_xticks(range(len(LINKS)), list(LINK_NAMES.values()))
    axes.set(ylabel=SPEED_UP, title="16 MiB on 2 ranks")
    axes.legend(ncols=2)
    return figure


def message_size(results: Results) -> Figure:
    figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True)
    for link, axes in zip(LINKS, panels.flat, strict=True):
        for codec in CODECS:
            rows = results.rows(f"sizes-{link}", codec=codec)
            trace(axes, range(len(rows)), rows, codec)
        plain_logs(axes, "y")
        axes.set_xticks(range(len(rows)), [size_name(row["size"]) for row in rows])
        axes.set_title(LINK_NAMES[link])
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=len(CODECS))
    figure.supylabel(SPEED_UP)
    return figure


def speed_and_error(results: Results) -> Figure:
    figure, panels = plt.subplots(1, 2, figsize=(9, 4), sharex=True, sharey=True)
    for (name, title), axes in zip(
        (("gaussian", "Gaussian values"), ("gradient", "A real gradient")), panels, strict=True
    ):
        for row in results.rows(f"trade-{name}")[2:]:
            marker = "s" if row["codec"].startswith("rot") else "^" if "topk" in row["codec"] else "o"
            axes.plot(row["error"], row["vs_exact"], marker, label=row["codec"])
        plain_logs(axes, "xy")
        axes.set(title=title, xlabel="relative error of one call")
    panels[0].set_ylabel(SPEED_UP)
    panels[0].legend(ncols=2)
    return figure


def prediction(results: Results) -> Figure:
    figure, axes = plt.subplots(figsize=(5, 4.5))
    for (label, rows), marker in zip(results.predictions().items(), "o^s", strict=True):
        measured, predicted = ([1e3 * row[key] for row in rows] for key in ("seconds", "predicted_seconds"))
        axes.plot(measured, predicted, marker, label=label, markersize=5, fillstyle="none")
    plain_logs(axes, "xy")
    ends = axes.get_xlim()
    axes.fill_between(
        ends, [0.7 * end for end in ends], [1.3 * end for end in ends], alpha=0.2, label="within 30%"
    )
    axes.set(xlabel="measured (ms)", ylabel="predicted (ms)", xlim=ends, ylim=ends)
    axes.legend()
    return figure


def time_to_accuracy(results: Results) -> Figure:
    figure, panels = plt.subplots(1, 2, figsize=(9, 4), sharey=True)
    ddp = {row["method"]: row["curve"] for row in results.rows("torch-ddp")}
    for (title, curves), axes in zip(
        (("C, over MPI", results.training()), ("PyTorch DDP, over Gloo", ddp)), panels, strict=True
    ):
        for name, curve in curves.items():
            percent = 100 if curve[-1]["accuracy"] <= 1 else 1
            axes.plot(
                [point["seconds"] for point in curve],
                [percent * point["accuracy"] for point in curve],
                ".-",
                label=name,
            )
        axes.set(title=title, xlabel="seconds of training", ylim=(74, 90))
        axes.legend()
    panels[0].set_ylabel("test accuracy (%)")
    return figure


def save(results: Results, *plots: Callable[[Results], Figure]) -> None:
    plt.rcParams.update(
        {"axes.grid": True, "grid.alpha": 0.3, "legend.fontsize": 8, "figure.constrained_layout.use": True}
    )
    for plot in plots:
        plot(results).savefig(f"docs/plots/{plot.__name__.replace('_', '-')}.png", dpi=90)
