"""An explicit feature map: circles lifted to three dimensions, where a plane separates them."""

import numpy as np
from _figures import create_output_directory, save_figure
from matplotlib.figure import Figure
from sklearn.datasets import make_circles

from kpca import PCA, KernelPCA, plot, polynomial_features

output_directory = create_output_directory(__doc__)
X, y = make_circles(500, factor=0.2, noise=0.1, random_state=10)

# (x, y) becomes (x², √2 xy, y²), whose dot products are the squares of the original ones.
lifted = polynomial_features(X, degree=2)
explicit_scores = PCA(n_components=3).fit_transform(lifted)
model = KernelPCA(n_components=3, kernel="poly", degree=2, gamma=1, coef0=0)
kernel_scores = model.fit_transform(X)
is_equal = np.allclose(np.abs(explicit_scores), np.abs(kernel_scores))
print(f"PCA of the lifted rows equals Kernel PCA of the original ones, signs aside: {is_equal}")

figure = Figure(figsize=(12, 3.8))
figure.set_layout_engine("constrained", wspace=0.12)
original = figure.add_subplot(1, 3, 1)
plot.scores(X, y, legend=False, ax=original).set(title="Original", xlabel="x", ylabel="y")

space = figure.add_subplot(1, 3, 2, projection="3d", elev=20, azim=-40)
for ring, (color, marker) in enumerate([("#0072b2", "o"), ("#e69f00", "^")]):
    squared_x, product, squared_y = lifted[y == ring].T
    space.scatter(squared_x, squared_y, product, color=color, marker=marker, s=10)
space.set(title="Lifted", xlabel="x²", ylabel="y²", zlabel="√2 xy")
space.locator_params(nbins=3)
space.set_box_aspect(None, zoom=0.8)

kernel = figure.add_subplot(1, 3, 3)
plot.scores(kernel_scores, y, model=model, components=[0, 2], legend=False, ax=kernel)
kernel.set_title("Kernel PCA (poly, degree 2)")
save_figure(figure, output_directory / "explicit_map.png")
