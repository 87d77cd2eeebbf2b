"""The converter that skl2onnx reaches through an estimator's `onnx_*` methods.

Only those methods import this module, so importing kpca never imports skl2onnx.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto
from skl2onnx import update_registered_converter
from skl2onnx.common import data_types

from . import _native
from ._classify import LinearClassifier
from ._labels import Predictor
from ._onnx_graph import Graph, Tensor, add_score_nodes
from ._reduction import ReductionEstimator
from ._scaler import StandardScaler

#: The first opset with `Softmax` over one axis, and with the axes of `ReduceSum` as an input.
_MIN_OPSET = 13

#: skl2onnx passes the last two from a `Pipeline`, with these defaults.
_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False],
    "raw_scores": [True, False],
    "nocl": [False],
    "output_class_labels": [False],
}


def create_parser(estimator: Any) -> Callable[..., Any] | None:
    """Register the class of `estimator`, and return the function that declares its outputs.

    skl2onnx declares the output of a transformer itself. It has chosen a classifier's parser
    before it first calls this, so the classifier adds its own `ZipMap`, in later conversions too.
    """
    _check_exportable(estimator)
    estimator_class, options = type(estimator), dict[str, Any]()
    alias = f"{estimator_class.__module__}.{estimator_class.__qualname__}"
    update_registered_converter(
        estimator_class, alias, set_output_shapes, convert_estimator, options=options
    )
    if not isinstance(estimator, Predictor):
        return None
    # With "zipmap" among the options, the registration would add a parser with a second `ZipMap`.
    options.update(_CLASSIFIER_OPTIONS)
    return partial(_declare_classifier_outputs, estimator)


def _check_exportable(estimator: Any) -> None:
    if not isinstance(estimator, StandardScaler | ReductionEstimator | Predictor):
        raise NotImplementedError(f"{type(estimator).__name__} has no ONNX converter; use save")
    for name in ("transform", "predict", "predict_proba", "decision_function"):
        method = getattr(type(estimator), name, None)
        if method and not method.__module__.startswith(f"{__package__}."):
            raise NotImplementedError(
                f"{type(estimator).__name__} overrides {name}, which kpca's converter cannot "
                "export; override onnx_parser, onnx_shape_calculator and onnx_converter too"
            )
    estimator._get_fitted_model()
    if getattr(estimator, "_callable", None):
        raise NotImplementedError(
            "ONNX cannot hold a callable kernel; use a built-in kernel, or 'precomputed'"
        )


def _convert_labels(classifier: Any) -> Any:
    """Return `classes_` as an array of int64 or of text, the two label types of ONNX."""
    classes = np.asarray(classifier.classes_)
    if classes.dtype.kind not in "biuf":
        return np.array([str(label).encode() for label in classes], object)
    labels = classes.astype(np.int64)
    if labels.tolist() != classes.tolist():
        raise ValueError(f"ONNX labels are text or int64, and cannot represent classes_={classes}")
    return labels


def _create_label_type(classifier: Any) -> Any:
    is_text = _convert_labels(classifier).dtype == object
    return (data_types.StringTensorType if is_text else data_types.Int64TensorType)([None])


def _declare_classifier_outputs(classifier: Any, scope: Any, inputs: Any) -> list[Any]:
    """Declare the outputs with the names and types that scikit-learn's classifiers get."""
    label_type = _create_label_type(classifier)
    if scope.get_options(classifier, {"zipmap": True})["zipmap"]:
        row_type = data_types.DictionaryType(label_type, data_types.FloatTensorType())
        outputs = {
            "output_label": label_type,
            "output_probability": data_types.SequenceType(row_type),
        }
    else:
        outputs = {
            "label": label_type,
            "probabilities": data_types.guess_tensor_type(inputs[0].type),
        }
    return [scope.declare_local_variable(*output) for output in outputs.items()]


def set_output_shapes(operator: Any) -> None:
    """Check the inputs of `operator`, and set the shapes of its outputs."""
    estimator, scores = operator.raw_operator, operator.outputs[-1]
    widths = [variable.get_second_dimension() for variable in operator.inputs]
    if None not in widths and sum(widths) != estimator.n_features_in_:
        raise ValueError(
            f"the ONNX input has {sum(widths)} columns, but {type(estimator).__name__} takes "
            f"{estimator.n_features_in_}"
        )
    row_count = operator.inputs[0].get_first_dimension()
    if isinstance(estimator, Predictor):
        operator.outputs[0].set_type(type(_create_label_type(estimator))([row_count]))
        column_count = len(estimator.classes_)
    else:
        column_count = len(estimator.get_feature_names_out())
    if not isinstance(scores.type, data_types.SequenceType):
        float_type = type(data_types.guess_tensor_type(operator.inputs[0].type))
        scores.set_type(float_type([row_count, column_count]))


def convert_estimator(scope: Any, operator: Any, container: Any) -> None:
    """Add the nodes of `transform`, or of `predict` and the probabilities or decision values."""
    if container.target_opset < _MIN_OPSET:
        raise ValueError(f"target_opset must be {_MIN_OPSET} or more, not {container.target_opset}")
    estimator, graph, output = operator.raw_operator, Graph(scope, container), operator.outputs[-1]
    # A data frame has an input for each column.
    columns = [
        Tensor(graph, variable.full_name).apply("Cast", to=TensorProto.DOUBLE)
        for variable in _order_inputs(estimator, operator.inputs)
    ]
    rows = graph.add_node("Concat", *columns, axis=1) if len(columns) > 1 else columns[0]
    if isinstance(estimator, StandardScaler):
        scaler = estimator._get_fitted_model()
        scaler.check_total_weight()
        values = rows - scaler.mean() if scaler.with_mean else rows
        values = values / scaler.scale() if scaler.with_std else values
    elif isinstance(estimator, ReductionEstimator):
        values = _add_reduction_nodes(rows, estimator._get_projection())
    else:
        values = _add_classifier_nodes(rows, estimator, operator.outputs[0].full_name)
    if isinstance(output.type, data_types.SequenceType):
        _add_zipmap_node(values, _convert_labels(estimator), output.full_name)
    else:
        values.apply("Cast", output=output.full_name, to=data_types.guess_proto_type(output.type))


def _order_inputs(estimator: Any, inputs: list[Any]) -> list[Any]:
    """Return `inputs` in the order of `feature_names_in_`, if they are named after the features."""
    names = [variable.raw_name for variable in inputs]
    expected = list(getattr(estimator, "feature_names_in_", names))
    by_name = dict(zip(names, inputs, strict=True))
    if len(by_name) != len(inputs) or len(inputs) != len(expected):
        return inputs
    if by_name.keys() == set(expected):
        return [by_name[name] for name in expected]
    if any(name in by_name and name != other for name, other in zip(expected, names, strict=True)):
        raise ValueError(
            f"the ONNX inputs are {names}, but {type(estimator).__name__} takes "
            f"feature_names_in_={expected}"
        )
    return inputs


def _add_zipmap_node(values: Tensor, labels: Any, output_name: str) -> None:
    """Add the output `output_name`: for each row of `values`, a map from `labels` to its values."""
    key = "classlabels_strings" if labels.dtype == object else "classlabels_int64s"
    values.apply("Cast", to=TensorProto.FLOAT).apply(
        "ZipMap", output=output_name, op_domain="ai.onnx.ml", **{key: labels.tolist()}
    )
    # The converter of `GridSearchCV` copies each output with an `Identity`, which rejects maps.
    nodes = values.graph.container.nodes
    for node in list(nodes):
        if node.op_type == "Identity" and node.input[0] == output_name:
            nodes.remove(node)
            nodes[-1].output[0] = node.output[0]


def _add_reduction_nodes(rows: Tensor, reduction: _native.Reduction) -> Tensor:
    if reduction.imputer_component_count is not None:
        raise NotImplementedError(
            "missing='impute' solves a linear system for each row, for which ONNX has no operator; "
            "fit a model with missing='error' to the result of impute(X), and export that"
        )
    return add_score_nodes(rows, _native.export_score_map(reduction), reduction.parameters())


def _add_classifier_nodes(rows: Tensor, classifier: Any, label_name: str) -> Tensor:
    """Add the output `label_name`, and return each class's probability or decision value."""
    model = classifier._get_fitted_model()
    if not isinstance(classifier, LinearClassifier):
        rows, model = _add_reduction_nodes(rows, model.reduction()[1]), model.classifier()
    scores = add_score_nodes(rows, _native.export_score_map(model), {})
    options = rows.graph.container.get_options(classifier, {"raw_scores": False})
    has_probabilities = model.class_name() == "LogisticRegression" and not options["raw_scores"]
    labels = _convert_labels(classifier)
    if len(labels) == 2:
        # The first class has the logit 0, or in skl2onnx's convention the negated decision value.
        scores = scores * np.array([0.0 if has_probabilities else -1.0, 1.0])
    indices = scores.apply("ArgMax", axis=1, keepdims=0)
    rows.graph.add_node("Gather", labels, indices, output=label_name)
    return scores.apply("Softmax", axis=1) if has_probabilities else scores
