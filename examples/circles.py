"""Two rings are not linearly separable, but the first kernel component separates them."""

from _figures import create_output_directory, save_figure
from matplotlib.figure import Figure
from sklearn.datasets import make_circles

from kpca import KernelPCA, plot

output_directory = create_output_directory(__doc__)
X, y = make_circles(500, factor=0.2, noise=0.1, random_state=10)

model = KernelPCA(n_components=2, kernel="rbf", gamma=2)
Z = model.fit_transform(X)
for ring, name in enumerate(["outer", "inner"]):
    print(f"{name} ring: PC1 from {Z[y == ring, 0].min():.2f} to {Z[y == ring, 0].max():.2f}")

figure = Figure(figsize=(11, 3.6), layout="constrained")
original, two, one = figure.subplots(1, 3)
plot.scores(X, y, legend=False, ax=original).set(title="Original", xlabel="x", ylabel="y")
plot.scores(Z, y, model=model, legend=False, ax=two).set_title("Two components")
plot.scores(Z, y, model=model, components=[0], legend=False, ax=one).set_title("One component")
save_figure(figure, output_directory / "circles.png")
