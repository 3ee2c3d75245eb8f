"""What skl2onnx asks an estimator for. It knows no subclass of scikit-learn's classes."""

from typing import Any

import numpy as np
from sklearn.decomposition import KernelPCA

from anypca._backend import NUMPY, convert


def give_shape(operator: Any) -> None:
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

    rows = operator.inputs[0]
    kind = DoubleTensorType if isinstance(rows.type, DoubleTensorType) else FloatTensorType
    width = len(operator.raw_operator.get_feature_names_out())
    operator.outputs[0].type = kind([rows.get_first_dimension(), width])


def convert_linear(scope: Any, operator: Any, container: Any) -> None:
    """The mean comes off before the product, so that a large one costs no digits."""
    from skl2onnx.algebra.onnx_ops import OnnxCast, OnnxMatMul, OnnxSub
    from skl2onnx.common.data_types import guess_numpy_type, guess_proto_type

    model = operator.raw_operator._model_for(np.zeros(0))
    weight = model.affine()[0]
    kind, opset = operator.outputs[0].type, container.target_opset
    dtype = guess_numpy_type(kind)
    rows = OnnxCast(operator.inputs[0], to=guess_proto_type(kind), op_version=opset)
    centred = OnnxSub(rows, model.mean.astype(dtype), op_version=opset)
    scores = OnnxMatMul(
        centred, weight.T.astype(dtype), op_version=opset, output_names=operator.outputs[:1]
    )
    scores.add_to(scope, container)


def convert_kernel(scope: Any, operator: Any, container: Any) -> None:
    """By way of scikit-learn's own class, with the same attributes."""
    from skl2onnx.algebra.onnx_operator import OnnxSubEstimator
    from skl2onnx.algebra.onnx_ops import OnnxIdentity

    ours, opset = operator.raw_operator, container.target_opset
    theirs = KernelPCA(**ours.get_params())
    theirs._centerer = ours._centerer
    for name in ("X_fit_", "eigenvalues_", "eigenvectors_"):
        setattr(theirs, name, convert(getattr(ours, name), NUMPY))
    scores = OnnxSubEstimator(theirs, operator.inputs[0], op_version=opset)
    OnnxIdentity(scores, op_version=opset, output_names=operator.outputs[:1]).add_to(
        scope, container
    )
