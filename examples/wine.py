"""Wine from 13 columns to 2, then logistic regression, and what regularization does to it."""

import numpy as np
from _figures import create_output_directory, save_figure
from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from kpca import PCA, LogisticRegression, StandardScaler, plot

output_directory = create_output_directory(__doc__)
X, y = load_wine(return_X_y=True)
y = np.array(["A", "B", "C"])[y]
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=0)

figure = Figure(figsize=(11, 7), layout="constrained")
panels = figure.subplot_mosaic([["scree", "weights", "weights"], [0.001, 1, 1000]])
full_pipeline = make_pipeline(StandardScaler(), PCA()).fit(X_train)
plot.scree(full_pipeline, ax=panels["scree"]).set_title("All 13 components")

# A smaller C shrinks the weights more.
C_values = [0.001, 0.01, 0.1, 1, 10, 100, 1000]
weight_norms = []
for C in C_values:
    pipeline = make_pipeline(StandardScaler(), PCA(n_components=2), LogisticRegression(C=C))
    pipeline.fit(X_train, y_train)
    weight_norms.append(np.linalg.norm(pipeline[-1].coef_))
    result = f"C = {C}: {np.sum(pipeline.predict(X_test) == y_test)} of {len(y_test)} right"
    print(result)
    if C in panels:
        plot.decision_regions(pipeline, X_test, y_test, legend=C_values[-1] == C, ax=panels[C])
        panels[C].set_title(result)

panels["weights"].semilogx(C_values, weight_norms, "o-", color="#0072b2")
panels["weights"].set(title="Regularization", xlabel="C", ylabel="length of the weights")
save_figure(figure, output_directory / "wine.png")
