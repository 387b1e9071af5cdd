"""Cost against time: the plans, among all the layouts that were played."""

import io

from matplotlib.figure import Figure

from opd.tools.report import drawing
from opd.tools.search.ranking import Trial


def _point(trial: Trial) -> tuple[float, float]:
    return trial.seconds / 3600, trial.estimate.cost_usd or trial.gpu_hours


def cost_against_time(plans: list[Trial], others: list[Trial], title: str) -> bytes:
    """As PNG. Without a price, in GPU-hours."""
    frameworks = sorted({trial.spec.framework for trial in plans})
    with drawing.styled():
        figure = Figure(figsize=(9, 4.8), dpi=130, layout="constrained")
        axes = figure.add_subplot()
        axes.plot(*zip(*map(_point, others), strict=True), ".", color="#BBBBBB", label="other layouts, on one seed")
        for number, trial in enumerate(plans, 1):
            (hours, cost), time = _point(trial), trial.estimate.figures["training_s"]
            look = drawing.look(frameworks.index(trial.spec.framework))
            look["ls"] = "none"
            factors = time.low / time.value, time.high / time.value
            axes.plot(
                [hours * each for each in factors], [cost * each for each in factors], color=look["color"], alpha=0.3
            )
            label = f"{number}  {trial.spec.framework}, {trial.spec.layout.total_gpus} GPUs"
            label += ", drops samples" if trial.drops_samples else ""
            face = "white" if trial.untried else look["color"]
            axes.plot(
                hours, cost, markersize=8, markerfacecolor=face, markeredgewidth=1.5, label=label, zorder=3, **look
            )
            side = 1 if number % 2 else -1  # neighbours in cost often overlap
            axes.annotate(
                str(number), (hours, cost), (9 * side, -10 * side), textcoords="offset points", ha="center", va="center"
            )
        most_hours, most_cost = (max(values) for values in zip(*map(_point, plans), strict=True))
        axes.set(xlim=(0, 1.6 * most_hours), ylim=(0, 1.6 * most_cost), xlabel="hours of training", title=title)
        axes.set_ylabel("GPU-hours of training" if plans[0].estimate.cost_usd is None else "cost of training, $")
        key = "Filled: inside what has run.\nA line is the estimate's range."
        figure.legend(loc="outside right center", title=key, title_fontsize=9, alignment="left")
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
    return picture.getvalue()
