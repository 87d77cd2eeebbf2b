"""Two half moons: PCA only rotates them, while Kernel PCA separates them on its first component."""

from _figures import create_output_directory, save_figure
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from kpca import PCA, KernelPCA, Perceptron, plot

output_directory = create_output_directory(__doc__)
X, y = make_moons(100, random_state=123)

model = KernelPCA(n_components=2, kernel="rbf", gamma=15)
for name, reducer in [("PCA", PCA(n_components=2)), ("Kernel PCA", model)]:
    Z = reducer.fit_transform(X)
    print(f"{name}: a perceptron gets {Perceptron().fit(Z, y).score(Z, y):.0%} right")

figure = Figure(figsize=(9, 3.6), layout="constrained")
plot.compare(model, X, y, ax=figure.subplots(1, 2))
save_figure(figure, output_directory / "moons.png")
