"""The chart of docs/performance/images.md, from the results of imagenet.py. It needs Matplotlib."""

from statistics import median


def draw(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    first, others, later = (
        results[title] for title in ("Training chain, first epoch", "Training chain, other loaders", "Later epochs")
    )

    def ratio(table, name, peer="MindSpore"):
        return median(mine["rate"] / theirs["rate"] for mine, theirs in zip(table[name], table[peer]))

    # The other loaders ran beside mslaunch, which ran beside MindSpore.
    bars = {name: ratio(others, name, "mslaunch") * ratio(first, "mslaunch") for name in others if name != "mslaunch"}
    bars |= {
        "MindSpore": 1,
        "mslaunch, first epoch": ratio(first, "mslaunch"),
        "mslaunch, later epochs": ratio(later, "mslaunch"),
        "mslaunch, DatasetCache": ratio(later, "mslaunch, DatasetCache"),
    }
    names = sorted(bars, key=bars.get)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "images"}):
        figure = Figure(figsize=(7.5, 2.8), layout="constrained")
        axes = figure.subplots()
        colors = ["#1f6fb2" if name.startswith("mslaunch") else "#9aa3ab" for name in names]
        axes.bar_label(axes.barh(names, [bars[name] for name in names], color=colors), fmt="%.1f", padding=3)
        axes.set_xlabel("ImageNet training chain: images a second, with MindSpore as 1")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
