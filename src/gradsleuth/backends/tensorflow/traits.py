"""All that gradsleuth knows about ops by name. Everything else it finds out by running them."""

from __future__ import annotations

import fnmatch
import functools
import math
from typing import Any


class Ops:
    """A set of op types, given as shell patterns."""

    def __init__(self, patterns: str, but: str = "") -> None:
        def matches(op: str, listed: str) -> bool:
            return any(fnmatch.fnmatchcase(op, pattern) for pattern in listed.split())

        self._has = functools.lru_cache(maxsize=None)(lambda op: matches(op, patterns) and not matches(op, but))

    def __contains__(self, op: str | None) -> bool:
        return op is not None and self._has(op)


# Ops that the capture itself writes into a step.
READ = "ReadVariableOp"
CALL = "StatefulPartitionedCall"
CUSTOM = "CustomGradient"

# Where values come from.
REFERENCE_VARIABLES = Ops("Variable VariableV2")
VARIABLE_VALUES = Ops("ReadVariableOp Variable VariableV2")
VARIABLE_ACCESS = Ops("ReadVariableOp Variable VariableV2 VarHandleOp ResourceGather")
LOOKUPS_IN_VARIABLES = Ops("ResourceGather ResourceGatherNd")
GRAPH_INPUTS = Ops("Const Placeholder PlaceholderV2 VarHandleOp Variable VariableV2")
BRING_DATA = Ops("Placeholder* IteratorGetNext* OptionalGetValue QueueDequeue*")
PIPELINE_STAGES = Ops("*Dataset*")
PARALLEL_STAGES = Ops("*Parallel* *MapAndBatch*")
SHUFFLES = Ops("Shuffle*")
PIPELINE_OUTPUTS = Ops("Iterator* Optional*")
DRAWS = Ops(
    "*Random* *TruncatedNormal* *Multinomial* *CandidateSampler* StatefulUniform* StatefulStandard*"
    " NonDeterministicInts",
    but="*Dataset* *Generator* *Grad",
)
RAW_BITS = Ops("StatelessRandomUniformFullIntV2")  # With Philox, XLA gives the same.
SHARE_A_GENERATOR = Ops("*PyFunc RngReadAndSkip")  # Beside the seeded draws themselves.

# What writes to a variable.
ASSIGNMENTS = Ops("Assign AssignVariableOp")
UPDATES = Ops(
    "Apply* SparseApply* ResourceApply* ResourceSparseApply* AssignSub* AssignAdd* Scatter* ResourceScatter*"
    " ResourceStridedSliceAssign",
    but="ScatterNd ScatterNdNonAliasingAdd",
)
WRITES = Ops("Assign* MakeIterator Resource*Apply* ResourceScatter* ResourceStridedSliceAssign")
SPARSE_UPDATES = Ops("*Scatter* *SparseApply*")
INITIALISATION_CHECKS = Ops("IsVariableInitialized VarIsInitializedOp")

# What hides its work from a trace.
RUN_PYTHON = Ops("*PyFunc*")
RUN_NUMPY = Ops("PyFunc PyFuncStateless")
CALLS = Ops("*PartitionedCall")
RUN_FUNCTIONS = Ops("*PartitionedCall *While *If *Case")
GO_BY_THE_DATA = Ops("*If *Case Switch *PyFunc*")
CHOOSE = Ops("If StatelessIf Select SelectV2 Switch")  # By a predicate.
ON_SHAPES = Ops("Shape* Size Rank Pack Prod Range Fill Cast Const Reshape StridedSlice ConcatV2 GatherV2 Identity")
V1_SWITCHES = Ops("Switch RefSwitch")
V1_ENTRIES = Ops("Switch RefSwitch Enter RefEnter")
V1_JOINS = Ops("*Merge *Exit")
READ_BITS = Ops("Bitcast")  # Their result depends on the width of their input.

# How the gradient passes.
STOPS = Ops("StopGradient PreventGradient")
SHAPE_ONLY = Ops("Shape ShapeN Size Rank ZerosLike OnesLike VariableShape BroadcastGradientArgs")
SURROGATES = Ops("FakeQuant* QuantizeAndDequantize*")  # By design not the slope of the op.
SURROGATE_FUNCTIONS = ("_grad_pass_through_op",)
SURROGATE_MODULES = Ops("keras.*.quantizers.* keras.*.layers.core.*")  # Their custom gradients serve quantisation.
NEED_SYMMETRIC_INPUT = Ops("Cholesky")  # It reads one triangle, and its gradient assumes both.
NEED_DEFINITE_INPUT = Ops("Cholesky")
NEED_NORMALISED_LABELS = Ops("SoftmaxCrossEntropyWithLogits")

# What a loss is made of.
_KEEP_VALUES = "Identity IdentityN CustomGradient Reshape ExpandDims Squeeze Cast Transpose StridedSlice GatherV2"
KEEP_VALUES = Ops(_KEEP_VALUES)
KEEP_MAGNITUDES = Ops(f"{_KEEP_VALUES} Neg Abs Select SelectV2")
FUSED_LOSSES = Ops("*SoftmaxCrossEntropyWithLogits")
TAKE_LOGITS = Ops("*SoftmaxCrossEntropyWithLogits LogSoftmax")
SQUASH_TO_UNIT = Ops("Sigmoid Softmax")
LOGARITHMS = Ops("Log Log1p Xlogy")
MAGNITUDES = Ops("Square Abs Pow L2Loss")
TOTALS = Ops("Mean Sum")
RANGES = {"Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1), "Relu": (0, math.inf), "Softplus": (0, math.inf)}

# What the arithmetic is.
COPIES = Ops("ReadVariableOp Identity")
REARRANGE = Ops("ReadVariableOp Identity Reshape ExpandDims Cast BroadcastTo Tile Squeeze GatherV2")
ADD_AN_AXIS = Ops("ExpandDims StridedSlice Reshape")
OFFSETS = Ops("Add AddV2 BiasAdd Sub")
PAIRWISE = Ops("Add AddV2 Sub SquaredDifference Mul RealDiv")
PRODUCTS = Ops("Mul* MatMul BatchMatMul* Conv* Einsum DepthwiseConv* RealDiv DivNoNan")
MIXES = Ops("MatMul BatchMatMul* Conv* Einsum DepthwiseConv*")
SCALES = Ops("Mul MulNoNan RealDiv Div DivNoNan Xlogy")
ADDS_UP = Ops(
    "Add AddV2 AddN BiasAdd Sub Neg Sum Mean Pack ConcatV2 Identity Reshape ExpandDims Squeeze Cast BroadcastTo"
    " StridedSlice EnsureShape CheckNumerics"
)
COMPARES = Ops("Sub SquaredDifference SoftmaxCrossEntropyWithLogits")  # A prediction with what it should be.
CONTRASTS = Ops("Sub RealDiv Div DivNoNan")
KEEPS_A_FACTOR = Ops("Mul Minimum Maximum ClipByValue Select SelectV2 GatherV2 GatherNd Log")  # As in a clipped ratio.
SMOOTH_MAPS = Ops("Sin Cos Tan Sinh Cosh Tanh Sigmoid Softplus Atan Erf Expm1")
SELECTS = Ops("Select SelectV2")
PICK = Ops("Select SelectV2 Maximum Minimum StridedSlice GatherV2")  # They may well ignore an input.
LOOKUPS = Ops("Gather*")
SUM_OVER_THE_BATCH = Ops("BiasAddGrad *BackpropFilter*")
RAMPS = Ops("Relu Relu6 Maximum Minimum ClipByValue")  # Flat on one side, right up to their edge.
KINKED = Ops("Relu Relu6 LeakyRelu Maximum Minimum ClipByValue Abs MaxPool*")  # Linear between their kinks.
RECTIFIERS = Ops("Relu Relu6")
SQUASHES = Ops("Sigmoid Tanh Softmax Exp Softplus Softsign Elu Selu Erf Atan")
HAVE_POLES = Ops("Lgamma Digamma Atanh Log Log1p LogMatrixDeterminant")  # An Inf from them is no overflow.
KEEP_BOUNDS = Ops("Mean Max Min StopGradient BroadcastTo Tile Slice GatherNd MatrixDiagPart*")  # Of the first input.
EVEN = Ops("Square SquaredDifference Abs L2Loss")
# The ops that fail beyond an edge: which input, how it must lie to the edge, and the edge.
EDGES: dict[str, tuple[int, str, float]] = {
    **dict.fromkeys(("Log", "Sqrt", "Rsqrt", "Pow", "Lgamma", "Digamma"), (0, "above", 0.0)),
    **dict.fromkeys(("Reciprocal", "Inv"), (0, "apart", 0.0)),
    **dict.fromkeys(("RealDiv", "Div", "Xdivy"), (1, "apart", 0.0)),
    **dict.fromkeys(("Exp", "Expm1", "Sinh", "Cosh"), (0, "exponent", 0.0)),
    **dict.fromkeys(("Acos", "Asin", "Atanh"), (0, "within", 1.0)),
    "Log1p": (0, "above", -1.0),
    "Xlogy": (1, "above", 0.0),
    "Acosh": (0, "above", 1.0),
    "Cholesky": (0, "definite", 0.0),
}
ELEMENTWISE = Ops(
    "Select SelectV2 Add AddV2 AddN Sub Mul RealDiv Div DivNoNan MulNoNan Xlogy Xdivy Pow Neg Identity Cast Maximum"
    " Minimum Abs Sign Square Sqrt Rsqrt Reciprocal Exp Log Log1p Acos Asin Atan2 SqrtGrad RsqrtGrad TanhGrad"
    " SigmoidGrad ReluGrad"
)

# How the entries of a batch move and mix.
HAVE_ONE_OPERAND = Ops(  # Their other inputs are shapes, axes or bounds.
    "Reshape Transpose ExpandDims StridedSlice Slice SplitV Tile Pad* MirrorPad BroadcastTo Reverse* Roll Cum* Sum Mean"
    " Max Min Prod Any All ArgM* Resize* SpaceToBatchND BatchToSpaceND TopKV2"
)
REORDER = Ops("Reverse* Roll Tile")
MOVE_ENTRIES = Ops("Reverse* Roll Tile Reshape Transpose ExpandDims Squeeze StridedSlice Slice Pack Unpack ConcatV2")
GO_BY_INDEX = Ops("Gather* *Segment* *Scatter* Sparse*MatMul Dynamic* TopK*")
TAKE_A_PART = Ops("StridedSlice Slice Gather*")
JOINS = Ops("ConcatV2")
REDUCTIONS = Ops("Mean Sum Max Min")
NORMALISE = Ops("Softmax LogSoftmax")
BATCH_NORMS = Ops("FusedBatchNorm*", but="*Grad*")
WINDOWS = Ops("Conv* DepthwiseConv* *Pool*")
MATRIX_PRODUCTS = Ops("MatMul BatchMatMul* Einsum")
ADDITIONS = Ops("Add AddV2 AddN")
DIFFERENCES = Ops("Sub SquaredDifference")
MULTIPLIES = Ops("Mul MulNoNan")
DIVISIONS = Ops("RealDiv Div DivNoNan Rsqrt Reciprocal")
JOIN_TERMS = Ops("Add AddV2 AddN Sub Pack")
KEEP_TERMS = Ops("Identity Reshape ExpandDims Squeeze Cast Neg EnsureShape CheckNumerics")


def randomness(op: str, attrs: dict[str, Any]) -> str:
    """`stateless`, `seeded` or `unseeded`. Empty for an op that draws nothing."""
    if op not in DRAWS:
        return ""
    if op.startswith("Stateless"):
        return "stateless"
    unseeded = op == "NonDeterministicInts" or ("seed" in attrs and not attrs["seed"] and not attrs.get("seed2"))
    return "unseeded" if unseeded else "seeded"
