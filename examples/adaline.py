"""Adaline on two kinds of iris: slow on raw columns, quick on standardized ones, or diverging."""

from _figures import create_output_directory, save_figure
from matplotlib.figure import Figure
from sklearn.datasets import load_iris

from kpca import Adaline, StandardScaler, plot

output_directory = create_output_directory(__doc__)
iris = load_iris()
X, y = iris.data[:100, [0, 2]], iris.target_names[iris.target[:100]]
standardized = StandardScaler().fit_transform(X)

slow = Adaline(learning_rate=0.0001, max_iter=150, tol=None).fit(X, y)
quick = Adaline(learning_rate=0.01, max_iter=15, tol=None).fit(standardized, y)
print(f"Raw, rate 0.0001: loss {slow.loss_curve_[-1]:.4f} at epoch 150")
print(f"Standardized, rate 0.01: loss {quick.loss_curve_[-1]:.4f} at epoch 15")
try:
    Adaline(learning_rate=0.01).fit(X, y)
except ValueError as error:
    print(f"Raw, rate 0.01: {error}")
    diverging_losses = vars(error)["loss_curve"]

figure = Figure(figsize=(12, 3.6), layout="constrained")
diverging, losses, regions = figure.subplots(1, 3)
diverging.semilogy(
    range(1, len(diverging_losses) + 1), diverging_losses, "s-", color="#d55e00", markersize=3
)
diverging.set(title="Raw, rate 0.01: diverging", xlabel="epoch", ylabel="loss")
plot.loss_curve(slow, label="raw, rate 0.0001", ax=losses)
plot.loss_curve(quick, label="standardized, rate 0.01", ax=losses).set_title("Converging")
plot.decision_regions(quick, standardized, y, ax=regions)
regions.set(title="Standardized, after 15 epochs", xlabel="sepal length", ylabel="petal length")
save_figure(figure, output_directory / "adaline.png")
