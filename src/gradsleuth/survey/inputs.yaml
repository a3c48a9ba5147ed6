# The survey's inputs, by family. Each is a Python expression in which `op` is the op and `raw.NAME` any other.
# The calls of normal, between, zeros, cplx, well and exactly become the sources `x`: see scripts/harness.py.
# Every input is one at which the true derivative exists. Its name says how it is run:
#   large...    first order only, and repeated to show races
#   session...  in a v1 session, for ops on lists and control flow; first order only
#   empty...    last, since a kernel may crash on it
#   ... public  the input of that name, through the public function. If that is right, only the raw op is wrong.
# Where a real result has a complex dtype, only its real part is used, as in any loss.

# Element by element.
- ops: [Sin, Cos, Sinh, Cosh, Tanh, Asinh, Atan, Exp, Expm1, Neg, Square, Sigmoid, Identity]
  inputs: {ordinary: "op(normal(2, 3))", zeros: "op(zeros(2, 3))", complex: "op(0.5 * cplx(4))", empty: "op(normal(0, 3))"}
- ops: [Erf, Erfc, Dawsn, FresnelCos, FresnelSin, BesselI0, BesselI0e, BesselI1, BesselI1e, BesselJ0, BesselJ1, Softplus,
    Softsign, Elu, Selu, Relu, Relu6, LeakyRelu, Abs, Sign, Ceil, Floor, Rint, Round, DebugIdentityV2]
  inputs: {ordinary: "op(normal(2, 3))", empty: "op(normal(0, 3))"}
- ops: [Erf, Erfc, Dawsn, FresnelCos, FresnelSin, BesselI0, BesselI1, BesselJ0, BesselJ1, Softplus]
  inputs: {zeros: "op(zeros(2, 3))"}
- ops: [Acos, Asin, Atanh, Tan, Log1p, Erfinv]
  inputs: {ordinary: "op(between(-0.8, 0.8, 2, 3))", zeros: "op(0.2 * zeros(2, 3))"}
- ops: [Log, Sqrt, Rsqrt, Reciprocal, Inv, Lgamma, Digamma, Expint, Spence, Acosh, BesselK0, BesselK0e, BesselK1,
    BesselK1e, BesselY0, BesselY1]
  inputs: {ordinary: "op(between(1.2, 3, 2, 3))", empty: "op(normal(0, 3))"}
- ops: [Spence]
  inputs: {one: "op(exactly([1.0, 0.5]))"}
- ops: [Acos, Asin, Atanh, Acosh, Tan, Log, Log1p, Sqrt, Rsqrt, Reciprocal, Inv, Sign, Conj]
  inputs: {complex: "op(0.7 * cplx(6))"}
- ops: [Sign]
  inputs: {complex public: "tf.sign(0.7 * cplx(6))"}
- ops: [Ndtri]
  inputs: {ordinary: "op(between(0.1, 0.9, 2, 3))"}
- ops: [Real, Imag, Angle, ComplexAbs]
  inputs: {complex: "op(cplx(2, 3), Tout=x[0].dtype.real_dtype)"}
- ops: [Complex]
  inputs: {broadcast: "op(normal(2, 3), normal(3), Tout=complex_of(x[0]))"}
- ops: [Add, AddV2, Sub, Mul, MulNoNan, SquaredDifference]
  inputs:
    broadcast: op(normal(2, 1, 3), normal(2, 1))
    zeros: op(zeros(2, 3), zeros(3))
    complex: op(cplx(2, 3), cplx(3))
    large: op(normal(600, 100), normal(100))
    empty: op(normal(0, 3), normal(3))
- ops: [SquaredDifference]
  inputs: {complex: "tf.math.real(op(cplx(2, 3), cplx(3)))"}
- ops: [Div, RealDiv, DivNoNan, Xdivy, Xlogy, Xlog1py]
  inputs:
    broadcast: op(normal(2, 1, 3), between(0.5, 2, 2, 1))
    zeros: op(zeros(2, 3), between(1.5, 3, 3))
    complex: op(cplx(2, 3), 2 + 0.5 * cplx(3))
    empty: op(normal(0, 3), between(0.5, 2, 3))
- ops: [Maximum, Minimum, Atan2, FloorMod, FloorDiv, TruncateDiv]
  inputs: {broadcast: "op(normal(2, 1, 3), between(0.5, 2, 2, 1))", zeros: "op(between(0.5, 2, 3), 0.3 + zeros(3))"}
- ops: [NextAfter]
  inputs: {broadcast: "op(normal(2, 3), between(5, 6, 3))"}
- ops: [Pow]
  inputs:
    broadcast: op(between(0.5, 2, 2, 3), normal(3))
    zeros: op(zeros(2, 3), 2.0)
    zero exponent: op(zeros(2, 3), [0.0, 1.0, 3.0])
    complex: op(2 + 0.5 * cplx(3), cplx(3))
- ops: [Igamma, Igammac]
  inputs: {broadcast: "op(between(0.5, 3, 3), between(0.5, 3, 2, 3))"}
- ops: [Zeta, Polygamma]
  inputs: {broadcast: "op([2.0, 3.0, 4.0], between(1, 3, 2, 3))"}
- ops: [Betainc]
  inputs: {ordinary: "op([1.0, 2.0, 3.5], [2.0, 1.0, 0.7], between(0.1, 0.9, 3))"}
- ops: [TanhGrad, SigmoidGrad, SqrtGrad, RsqrtGrad, ReciprocalGrad, InvGrad]
  inputs: {ordinary: "op(between(0.3, 0.9, 2, 3), normal(2, 3))", complex: "op(2 + 0.5 * cplx(3), cplx(3))"}
- ops: [ReluGrad, Relu6Grad, LeakyReluGrad, EluGrad, SeluGrad, SoftplusGrad, SoftsignGrad]
  inputs: {ordinary: "op(normal(2, 3), between(-0.9, 0.9, 2, 3))"}
- ops: [ClipByValue]
  inputs: {ordinary: "op(normal(6), between(-1, -0.2, 6), between(0.2, 1, 6))", scalars: "op(normal(6), exactly(-0.5), exactly(0.5))"}
- ops: [Select, SelectV2]
  inputs: {ordinary: "op([True, False, True], normal(3), normal(3))", broadcast: "op([True, False], normal(2, 2), normal(2, 2))"}
- ops: [AddN, Pack, IdentityN]
  inputs: {ordinary: "op([normal(2, 3), normal(2, 3)])", complex: "op([cplx(3), cplx(3)])", empty: "op([normal(0), normal(0)])"}
- ops: [AccumulateNV2]
  inputs: {session: "op([normal(3), normal(3)], [3])"}
- ops: [Cast]
  inputs: {ordinary: "op(normal(2, 3), tf.float64)", to complex: "op(normal(3), tf.complex128)"}
- ops: [CheckNumerics, CheckNumericsV2]
  inputs: {ordinary: "op(normal(2, 3), 'checked')"}
- ops: [EnsureShape, PlaceholderWithDefault]
  inputs: {ordinary: "op(normal(2, 3), [2, 3])"}
- ops: [Print]
  inputs: {ordinary: "op(normal(3), [tf.constant(1)], first_n=0)"}
- ops: [PreventGradient]
  inputs: {ordinary: "op(normal(3))"}

# Reductions and scans.
- ops: [Sum, Mean, Prod]
  inputs:
    ordinary: op(normal(2, 3, 2), [0, -1])
    zeros: op(zeros(3, 3), 1)
    complex: op(cplx(2, 3), 1, keep_dims=True)
    large: op(between(0.99, 1.01, 300, 200), 0)
    empty: op(normal(0, 3), 1)
- ops: [Max, Min, EuclideanNorm]
  inputs: {ordinary: "op(normal(2, 3, 2), [0, -1])", large: "op(normal(300, 200), 0)", empty: "op(normal(0, 3), 1)"}
- ops: [EuclideanNorm]
  inputs: {zeros: "op(zeros(2, 4), 1)", complex: "tf.math.real(op(cplx(2, 3), 1))"}
- ops: [ArgMax, ArgMin]
  inputs: {ordinary: "tf.gather(x[0], op(normal(4), 0))"}
- ops: [Cumsum, Cumprod]
  inputs:
    ordinary: op(normal(2, 3), 1)
    reversed: op(normal(2, 3), -1, exclusive=True, reverse=True)
    zeros: op(zeros(2, 3), 1)
    complex: op(cplx(4), 0)
    empty: op(normal(0, 3), 1)
- ops: [CumulativeLogsumexp]
  inputs: {ordinary: "op(normal(2, 3), 1)", reversed: "op(normal(4), 0, exclusive=True, reverse=True)[:-1]"}
- ops: [L2Loss, Softmax, LogSoftmax, BiasAddGrad]
  inputs: {ordinary: "op(normal(2, 3))", zeros: "op(zeros(2, 3))", large: "op(normal(600, 100))", empty: "op(normal(0, 3))"}
- ops: [TopK, TopKV2, NthElement]
  inputs: {ordinary: "op(normal(2, 4), 2)"}
- ops: [ApproxTopK]
  inputs: {ordinary: "op(normal(2, 4), 2)"}
- ops: [IsotonicRegression]
  inputs: {ordinary: "op(normal(2, 4), output_dtype=x[0].dtype)[0]"}

# Moving entries about.
- ops: [Reshape]
  inputs: {ordinary: "op(normal(2, 3), [3, -1])", empty: "op(normal(0, 3), [3, 0])"}
- ops: [Squeeze, Diag, MatrixDiag]
  inputs: {ordinary: "op(normal(1, 3))", complex: "op(cplx(1, 3))"}
- ops: [DiagPart, MatrixDiagPart]
  inputs: {ordinary: "op(normal(3, 3))", complex: "op(cplx(2, 2))"}
- ops: [ExpandDims]
  inputs: {ordinary: "op(normal(2, 3), -1)"}
- ops: [Transpose, ConjugateTranspose]
  inputs: {ordinary: "op(normal(2, 3, 2), [1, 2, 0])", complex: "op(cplx(2, 3), [1, 0])"}
- ops: [BroadcastTo, Tile]
  inputs: {ordinary: "op(normal(1, 3), [2, 3])", large: "op(normal(1, 20), [150, 20])", empty: "op(normal(1, 3), [0, 3])"}
- ops: [Fill]
  inputs: {ordinary: "op([2, 3], exactly(0.7))", empty: "op([0, 3], exactly(0.7))"}
- ops: [ConcatV2]
  inputs: {ordinary: "op([normal(2, 1), normal(2, 3)], -1)", empty: "op([normal(0, 3), normal(2, 3)], 0)"}
- ops: [Concat]
  inputs: {ordinary: "op(1, [normal(2, 1), normal(2, 3)])"}
- ops: [Split]
  inputs: {ordinary: "op(-1, normal(2, 4), 2)"}
- ops: [SplitV]
  inputs: {ordinary: "op(normal(2, 4), [1, -1], 1, 2)", empty: "op(normal(2, 4), [0, 4], 1, 2)"}
- ops: [Unpack]
  inputs: {ordinary: "op(normal(2, 3), 3, axis=-1)"}
- ops: [Slice]
  inputs: {ordinary: "op(normal(3, 4), [1, 1], [-1, 2])", empty: "op(normal(3, 4), [1, 1], [0, 2])"}
- ops: [StridedSlice]
  inputs: {ordinary: "op(normal(3, 4), [2, 0], [0, 4], [-1, 2])", empty: "op(normal(3, 4), [1], [1], [1])"}
- ops: [StridedSliceGrad]
  inputs: {ordinary: "op([3, 4], [2, 0], [0, 4], [-1, 2], normal(2, 2))"}
- ops: [TensorStridedSliceUpdate]
  inputs: {ordinary: "op(normal(3, 4), [0], [2], [1], normal(2, 4))", broadcast: "op(normal(3, 4), [0], [2], [1], normal(4))"}
- ops: [Pad]
  inputs: {ordinary: "op(normal(2, 3), [[1, 0], [2, 1]])", empty: "op(normal(0, 3), [[1, 0], [2, 1]])"}
- ops: [PadV2]
  inputs: {ordinary: "op(normal(2, 3), [[1, 0], [2, 1]], exactly(0.5))"}
- ops: [MirrorPad]
  inputs: {reflect: "op(normal(3, 3), [[1, 2], [2, 0]], 'REFLECT')", symmetric: "op(normal(3, 3), [[1, 2], [3, 0]], 'SYMMETRIC')"}
- ops: [MirrorPadGrad]
  inputs: {ordinary: "op(normal(5, 4), [[1, 1], [1, 0]], 'REFLECT')"}
- ops: [Reverse]
  inputs: {ordinary: "op(normal(2, 3), [False, True])"}
- ops: [ReverseV2]
  inputs: {ordinary: "op(normal(2, 3), [-1])"}
- ops: [ReverseSequence]
  inputs: {ordinary: "op(normal(2, 4), np.int64([3, 0]), 1)"}
- ops: [Roll]
  inputs: {ordinary: "op(normal(2, 4), [1, -5], [0, 1])"}
- ops: [DepthToSpace, SpaceToDepth]
  inputs: {ordinary: "op(normal(1, 2, 2, 4), 2)"}
- ops: [SpaceToBatch, BatchToSpace]
  inputs: {ordinary: "op(normal(4, 2, 3, 1), [[0, 0], [1, 0]], 2)"}
- ops: [SpaceToBatchND, BatchToSpaceND]
  inputs: {ordinary: "op(normal(4, 2, 3, 1), [2, 2], [[0, 0], [1, 0]])"}
- ops: [MatrixBandPart]
  inputs: {ordinary: "op(normal(2, 3, 4), 1, 0)"}
- ops: [MatrixDiagPartV2, MatrixDiagPartV3]
  inputs: {ordinary: "op(normal(3, 4), 1, 0.0)", band: "op(normal(3, 4), [-1, 1], 0.0)"}
- ops: [MatrixDiagV2, MatrixDiagV3]
  inputs: {ordinary: "op(normal(3), 1, -1, -1, 0.0)", band: "op(normal(3, 3), [-1, 1], 3, 3, 0.0)"}
- ops: [MatrixDiagV2]
  inputs: {band public: "tf.linalg.diag(normal(3, 3), k=(-1, 1), num_rows=3, num_cols=3, align='LEFT_LEFT')"}
- ops: [MatrixSetDiagV2]
  inputs: {band public: "tf.linalg.set_diag(normal(3, 3), normal(3, 3), k=(-1, 1), align='LEFT_LEFT')"}
- ops: [MatrixSetDiag]
  inputs: {ordinary: "op(normal(3, 4), normal(3))"}
- ops: [MatrixSetDiagV2, MatrixSetDiagV3]
  inputs: {ordinary: "op(normal(3, 4), normal(3), 1)", band: "op(normal(3, 3), normal(3, 3), [-1, 1])"}

# Lookups, scatters and segments.
- ops: [Gather]
  inputs: {repeated: "op(normal(4, 2), [3, 0, 3])", large: "op(normal(8, 64), ids(8, 2000))", empty: "op(normal(4, 2), ids(4, 0))"}
- ops: [GatherV2]
  inputs:
    repeated: op(normal(2, 4), [[3, 0], [3, 3]], -1)
    batched: op(normal(2, 4, 2), [[3, 0], [1, 1]], 1, batch_dims=1)
    large: op(normal(8, 64), ids(8, 2000), 0)
    empty: op(normal(4, 2), ids(4, 0), 0)
- ops: [GatherNd]
  inputs: {repeated: "op(normal(3, 2), [[2, 1], [0, 0], [2, 1]])", large: "op(normal(4, 4, 32), ids(4, 3000, 2))"}
- ops: [ScatterNd]
  inputs: {repeated: "op([[2], [0], [2]], normal(3, 2), [4, 2])", large: "op(ids(4, 3000, 1), normal(3000, 32), [4, 32])"}
- ops: [TensorScatterAdd, TensorScatterSub, TensorScatterMax, TensorScatterMin, ScatterNdNonAliasingAdd]
  inputs: {repeated: "op(normal(4, 2), [[2], [0], [2]], normal(3, 2))", large: "op(normal(4, 32), ids(4, 3000, 1), normal(3000, 32))"}
- ops: [TensorScatterUpdate]
  inputs: {ordinary: "op(normal(4, 2), [[2], [0]], normal(2, 2))"}
- ops: [DynamicPartition]
  inputs: {ordinary: "op(normal(4, 2), [1, 0, 1, 1], 2)", empty: "op(normal(3), [1, 1, 1], 2)"}
- ops: [DynamicStitch, ParallelDynamicStitch]
  inputs: {ordinary: "op([[0, 2], [1]], [normal(2, 2), normal(1, 2)])"}
- ops: [DynamicStitch]
  inputs: {repeated: "op([[0, 1], [1]], [normal(2, 2), normal(1, 2)])"}
- ops: [SegmentSum, SegmentMean, SegmentMax, SegmentMin, SegmentProd]
  inputs: {repeated: "op(normal(4, 2), [0, 0, 2, 2])", large: "op(between(0.99, 1.01, 2000, 32), np.sort(ids(40, 2000)))"}
- ops: [UnsortedSegmentSum, UnsortedSegmentMax, UnsortedSegmentMin, UnsortedSegmentProd]
  inputs:
    repeated: op(normal(4, 2), [1, 0, 1, -1], 2)
    large: op(between(0.99, 1.01, 2000, 32), ids(40, 2000), 40)
    empty: op(normal(0, 2), ids(2, 0), 0)
- ops: [SegmentProd]
  inputs: {zeros: "op(zeros(5), [0, 0, 1, 1, 1])", complex: "op(cplx(3), [0, 0, 1])"}
- ops: [UnsortedSegmentProd]
  inputs: {zeros: "op(zeros(5), [0, 0, 1, 1, 1], 2)", complex: "op(cplx(3), [0, 0, 1], 2)"}
- ops: [SparseSegmentSum, SparseSegmentMean, SparseSegmentSqrtN]
  inputs: {repeated: "op(normal(4, 2), [3, 0, 3], [0, 0, 2])", large: "op(normal(8, 32), ids(8, 3000), np.sort(ids(40, 3000)))"}
- ops: [SparseSegmentSumWithNumSegments, SparseSegmentMeanWithNumSegments, SparseSegmentSqrtNWithNumSegments]
  inputs: {repeated: "op(normal(4, 2), [3, 0, 3], [0, 0, 2], 4)"}

# Linear algebra.
- ops: [MatMul]
  inputs:
    ordinary: op(normal(2, 3), normal(3, 2))
    transposed: op(normal(3, 2), normal(2, 3), transpose_a=True, transpose_b=True)
    complex: op(cplx(3, 2), cplx(3, 2), transpose_a=True)
    large: op(normal(2000, 32), normal(32, 16))
    empty: op(normal(2, 0), normal(0, 2))
- ops: [SparseMatMul]
  inputs: {zeros: "op(zeros(2, 3), normal(3, 2), a_is_sparse=True)"}
- ops: [BatchMatMul, BatchMatMulV2]
  inputs: {ordinary: "op(normal(2, 2, 3), normal(2, 2, 3), adj_y=True)", complex: "op(cplx(1, 3, 2), cplx(1, 3, 2), adj_x=True)"}
- ops: [BatchMatMulV2]
  inputs: {broadcast: "op(normal(2, 1, 2, 3), normal(2, 3, 1))", large: "op(normal(200, 16, 16), normal(16, 16))"}
- ops: [BatchMatMulV3]
  inputs: {broadcast: "op(normal(2, 1, 2, 3), normal(2, 3, 1), x[0].dtype)"}
- ops: [Einsum]
  inputs:
    broadcast: op([normal(2, 1, 3), normal(2, 3)], '...i,...i->...')
    repeated: op([normal(3, 3, 2)], 'iij->j')
    complex: op([cplx(2, 3), cplx(3)], 'ij,j->i')
    empty: op([normal(2, 0), normal(0)], 'ij,j->i')
- ops: [Cross]
  inputs: {ordinary: "op(normal(2, 3), normal(2, 3))"}
- ops: [MatrixInverse, MatrixDeterminant, MatrixSquareRoot]
  inputs:
    ordinary: op(well(3))
    repeated eigenvalues: op(exactly(2 * np.eye(3)))
    complex: op(3 * tf.eye(2, dtype=x[0].dtype) + cplx(2, 2))
    empty: op(normal(0, 2, 2))
- ops: [MatrixDeterminant]
  inputs: {singular: "op(exactly([[1.0, 2.0], [2.0, 4.0]]))"}
- ops: [LogMatrixDeterminant]
  inputs: {ordinary: "op(well(3))[1]", complex: "tf.math.real(op(3 * tf.eye(2, dtype=x[0].dtype) + cplx(2, 2))[1])"}
- ops: [Cholesky]
  inputs:
    ordinary: op(hermitian(well(3)))
    repeated eigenvalues: op(hermitian(exactly(2 * np.eye(3))))
    complex: op(5 * tf.eye(2, dtype=x[0].dtype) + hermitian(cplx(2, 2)))
- ops: [MatrixSolve, MatrixTriangularSolve]
  inputs:
    ordinary: op(well(3), normal(3, 2))
    complex: op(3 * tf.eye(2, dtype=x[0].dtype) + cplx(2, 2), cplx(2, 1), adjoint=True)
    empty: op(well(2), normal(2, 0))
- ops: [MatrixTriangularSolve]
  inputs: {broadcast: "op(well(3), normal(2, 3, 1), lower=False)"}
- ops: [MatrixSolveLs]
  inputs: {tall: "op(normal(4, 2), normal(4, 1), 0.1)", wide: "op(normal(2, 4), normal(2, 1), 0.1)"}
- ops: [BandedTriangularSolve]
  inputs: {ordinary: "op(between(1, 2, 2, 3), normal(3, 2))", complex: "op(3 + cplx(2, 3), cplx(3, 1), adjoint=True)"}
- ops: [TridiagonalSolve]
  inputs: {ordinary: "op(normal(3, 4) + [[0], [4], [0]], normal(4, 2))", complex: "op(cplx(3, 3) + [[0], [4], [0]], cplx(3, 1))"}
- ops: [TridiagonalMatMul]
  inputs:
    ordinary: op(normal(1, 3), normal(1, 3), normal(1, 3), normal(3, 2))
    complex: op(cplx(1, 3), cplx(1, 3), cplx(1, 3), cplx(3, 1))
# The signs of vectors are a kernel's own choice, so their squared sizes are scored.
- ops: [Qr, Svd]
  inputs: {tall: "sizes(op(normal(4, 2)))", wide: "sizes(op(normal(2, 3)))", complex: "sizes(op(cplx(3, 2)))"}
- ops: [Svd]
  inputs: {repeated values: "tf.reduce_sum(op(exactly(2 * np.eye(3)), compute_uv=False)[0])"}
- ops: [SelfAdjointEigV2]
  inputs:
    ordinary: sizes(op(hermitian(normal(3, 3))))
    complex: sizes(op(hermitian(cplx(3, 3))))
    repeated eigenvalues: tf.reduce_sum(op(hermitian(exactly(2 * np.eye(3))))[0])
- ops: [Eig]
  inputs: {ordinary: "sizes(op(0.2 * normal(3, 3) + np.diag([1, 3, 6]), complex_of(x[0])))"}
- ops: [FFT, IFFT, FFT2D, IFFT2D, FFT3D, IFFT3D]
  inputs: {complex: "op(cplx(2, 2, 3))"}
- ops: [RFFT]
  inputs: {even: "op(normal(4), [4], complex_of(x[0]))", odd: "op(normal(5), [5], complex_of(x[0]))", cut: "op(normal(5), [4], complex_of(x[0]))"}
- ops: [RFFT2D]
  inputs: {even: "op(normal(2, 4), [2, 4], complex_of(x[0]))", odd: "op(normal(3, 3), [3, 3], complex_of(x[0]))"}
- ops: [IRFFT]
  inputs: {even: "op(cplx(3), [4], x[0].dtype.real_dtype)", odd: "op(cplx(3), [5], x[0].dtype.real_dtype)"}
- ops: [IRFFT2D]
  inputs: {even: "op(cplx(2, 3), [2, 4], x[0].dtype.real_dtype)", odd: "op(cplx(3, 2), [3, 3], x[0].dtype.real_dtype)"}

# Layers and losses.
- ops: [BiasAdd, BiasAddV1]
  inputs: {ordinary: "op(normal(2, 3), normal(3))", large: "op(normal(3000, 16), normal(16))", empty: "op(normal(0, 3), normal(3))"}
- ops: [Conv2D, DepthwiseConv2dNative]
  inputs:
    ordinary: op(normal(1, 4, 4, 2), normal(2, 3, 2, 2), [1, 2, 2, 1], 'SAME')
    large: op(normal(16, 16, 16, 8), normal(3, 3, 8, 2), [1, 1, 1, 1], 'VALID')
    empty: op(normal(0, 3, 3, 2), normal(2, 2, 2, 1), [1, 1, 1, 1], 'SAME')
- ops: [Conv2DBackpropInput, DepthwiseConv2dNativeBackpropInput]
  inputs: {ordinary: "op([1, 4, 4, 1], normal(2, 3, 1, 2), normal(1, 2, 2, 2), [1, 2, 2, 1], 'SAME')"}
- ops: [Conv2DBackpropFilter, DepthwiseConv2dNativeBackpropFilter]
  inputs: {ordinary: "op(normal(1, 4, 4, 1), [2, 3, 1, 2], normal(1, 2, 2, 2), [1, 2, 2, 1], 'SAME')"}
- ops: [Conv3D]
  inputs:
    ordinary: op(normal(1, 3, 3, 2, 1), normal(2, 2, 2, 1, 2), [1, 2, 1, 1, 1], 'SAME')
    large: op(normal(8, 8, 8, 8, 4), normal(2, 2, 2, 4, 2), [1] * 5, 'VALID')
- ops: [Conv3DBackpropInputV2]
  inputs: {ordinary: "op([1, 3, 2, 2, 1], normal(2, 2, 2, 1, 1), normal(1, 2, 2, 2, 1), [1, 2, 1, 1, 1], 'SAME')"}
- ops: [Conv3DBackpropFilterV2]
  inputs: {ordinary: "op(normal(1, 3, 2, 2, 1), [2, 2, 2, 1, 1], normal(1, 2, 2, 2, 1), [1, 2, 1, 1, 1], 'SAME')"}
- ops: [Dilation2D]
  inputs:
    ordinary: op(normal(1, 4, 4, 1), normal(2, 2, 1), [1] * 4, [1] * 4, 'SAME')
    large: op(normal(8, 16, 16, 8), normal(3, 3, 8), [1] * 4, [1] * 4, 'SAME')
- ops: [AvgPool, MaxPool, MaxPoolV2, MaxPoolWithArgmax]
  inputs:
    overlapping: op(normal(1, 4, 5, 1), [1, 3, 3, 1], [1, 2, 2, 1], 'SAME')
    large: op(normal(16, 16, 16, 8), [1, 3, 3, 1], [1] * 4, 'SAME')
    empty: op(normal(0, 4, 4, 1), [1, 2, 2, 1], [1, 2, 2, 1], 'SAME')
- ops: [AvgPool3D, MaxPool3D]
  inputs:
    overlapping: op(normal(1, 3, 3, 2, 1), [1, 2, 2, 2, 1], [1] * 5, 'SAME')
    large: op(normal(8, 8, 8, 8, 4), [1, 2, 2, 2, 1], [1] * 5, 'SAME')
- ops: [AvgPoolGrad]
  inputs: {ordinary: "op([1, 3, 3, 1], normal(1, 2, 2, 1), [1, 2, 2, 1], [1] * 4, 'VALID')"}
- ops: [AvgPool3DGrad]
  inputs: {ordinary: "op([1, 3, 3, 2, 1], normal(1, 2, 2, 1, 1), [1, 2, 2, 2, 1], [1] * 5, 'VALID')"}
- ops: [MaxPoolGrad, MaxPoolGradV2]
  inputs: {ordinary: "op(*pooled(x[0], 2), normal(1, 2, 2, 1), [1, 2, 2, 1], [1, 2, 2, 1], 'VALID')"}
- ops: [MaxPoolGradGrad]
  inputs: {ordinary: "op(*pooled(x[0], 2), normal(1, 4, 4, 1), [1, 2, 2, 1], [1, 2, 2, 1], 'VALID')"}
- ops: [MaxPool3DGrad]
  inputs: {ordinary: "op(*pooled(x[0], 3), normal(1, 2, 2, 2, 1), [1, 2, 2, 2, 1], [1, 2, 2, 2, 1], 'VALID')"}
- ops: [MaxPool3DGradGrad]
  inputs: {ordinary: "op(*pooled(x[0], 3), normal(1, 4, 4, 4, 1), [1, 2, 2, 2, 1], [1, 2, 2, 2, 1], 'VALID')"}
- ops: [FractionalAvgPool, FractionalMaxPool]
  inputs: {overlapping: "op(normal(1, 5, 5, 1), [1, 1.5, 1.5, 1], overlapping=True, deterministic=True, seed=1, seed2=1)"}
- ops: [LRN]
  inputs: {ordinary: "op(normal(1, 2, 2, 4), depth_radius=1)", zeros: "op(zeros(1, 1, 2, 4), depth_radius=1)"}
- ops: [FusedBatchNorm, FusedBatchNormV2, FusedBatchNormV3]
  inputs:
    training: op(normal(2, 2, 2, 2), normal(2), normal(2), [], [])[0]
    inference: op(normal(2, 2, 2, 2), normal(2), normal(2), [0.1, 0.2], [1.0, 2.0], is_training=False)[0]
    large: op(normal(16, 16, 16, 8), normal(8), normal(8), [], [])[0]
- ops: [FusedBatchNormGrad, FusedBatchNormGradV2]
  inputs: {inference: "op(normal(2, 2, 2, 2), normal(2, 2, 2, 2), normal(2), [0.1, 0.2], [1.0, 2.0], is_training=False)[:3]"}
- ops: [FusedBatchNormGradV3]
  inputs: {inference: "op(normal(2, 2, 2, 2), normal(2, 2, 2, 2), normal(2), [0.1, 0.2], [1.0, 2.0], [], is_training=False)[:3]"}
- ops: [BatchNormWithGlobalNormalization]
  inputs: {ordinary: "op(normal(1, 2, 2, 2), normal(2), between(1, 2, 2), normal(2), normal(2), 0.001, True)"}
- ops: [SoftmaxCrossEntropyWithLogits]
  inputs:
    ordinary: op(normal(2, 3), tf.nn.softmax(normal(2, 3)))[0]
    broadcast: op(normal(2, 3), [[0.0, 1.0, 0.0]])[0]
    large: op(normal(500, 64), np.eye(64, dtype='float32')[ids(64, 500)].tolist())[0]
- ops: [SparseSoftmaxCrossEntropyWithLogits]
  inputs: {ordinary: "op(normal(2, 3), [2, 0])[0]", large: "op(normal(500, 64), ids(64, 500))[0]", empty: "op(normal(0, 3), ids(3, 0))[0]"}
- ops: [CTCLoss, CTCLossV2]
  inputs: {repeated: "op(normal(4, 1, 3), np.int64([[0, 0], [0, 1]]), [1, 1], [4])[0]"}
- ops: [BlockLSTM, BlockLSTMV2]
  inputs:
    ordinary: op(np.int64(2), normal(2, 1, 2), normal(1, 2), normal(1, 2), normal(4, 8), normal(2), normal(2), normal(2),
      normal(8), cell_clip=-1.0, use_peephole=True)[6]

# Images.
- ops: [ResizeBilinear, ResizeBicubic, ResizeNearestNeighbor]
  inputs:
    up: op(normal(1, 2, 3, 1), [5, 4], half_pixel_centers=True)
    down: op(normal(1, 5, 4, 1), [2, 3], align_corners=True)
    large: op(normal(4, 8, 8, 8), [48, 48])
- ops: [ResizeBilinear]
  inputs: {large public: "tf.image.resize(normal(4, 8, 8, 8), [48, 48])"}
- ops: [ScaleAndTranslate]
  inputs: {ordinary: "op(normal(1, 3, 3, 1), [4, 4], [1.3, 1.1], [0.2, 0.0])"}
- ops: [CropAndResize]
  inputs:
    ordinary: op(normal(1, 4, 4, 1), exactly([[0.11, 0.17, 0.83, 0.77]]), [0], [2, 3])
    nearest: op(normal(1, 4, 4, 1), [[0.11, 0.2, 0.9, 0.77]], [0], [2, 2], method='nearest')
    large: op(normal(1, 8, 8, 3), [[0.0, 0.0, 1.0, 1.0]] * 300, [0] * 300, [24, 24])
- ops: [ImageProjectiveTransformV2]
  inputs:
    shifted: op(normal(1, 4, 4, 1), [[1, 0, 1, 0, 1, 0, 0, 0]], [4, 4], 'BILINEAR')
    scaled: op(normal(1, 4, 4, 1), [[0.5, 0, 0, 0, 0.5, 0, 0, 0]], [4, 4], 'BILINEAR')
- ops: [ImageProjectiveTransformV3]
  inputs:
    shifted: op(normal(1, 4, 4, 1), [[1, 0, 1, 0, 1, 0, 0, 0]], [4, 4], 0.0, 'BILINEAR')
    scaled: op(normal(1, 4, 4, 1), [[0.5, 0, 0, 0, 0.5, 0, 0, 0]], [4, 4], 0.0, 'BILINEAR')
- ops: [ExtractImagePatches]
  inputs: {overlapping: "op(normal(1, 4, 4, 1), [1, 2, 2, 1], [1] * 4, [1, 2, 1, 1], 'SAME')"}
- ops: [ExtractVolumePatches]
  inputs: {overlapping: "op(normal(1, 3, 3, 2, 1), [1, 2, 2, 2, 1], [1] * 5, 'VALID')"}
- ops: [RGBToHSV]
  inputs: {ordinary: "op(between(0.1, 0.9, 4, 3))"}
- ops: [AdjustContrastv2]
  inputs: {ordinary: "op(normal(1, 2, 2, 2), exactly(1.5))"}

# Sparse and ragged tensors. AT has four places in a matrix of shape SHAPE.
- ops: [SparseDenseCwiseAdd, SparseDenseCwiseMul, SparseDenseCwiseDiv]
  inputs: {ordinary: "op(AT, normal(4), SHAPE, between(1, 2, 3, 3))", broadcast: "op(AT, normal(4), SHAPE, between(1, 2, 3))"}
- ops: [SparseTensorDenseAdd, SparseTensorDenseMatMul]
  inputs: {ordinary: "op(AT, normal(4), SHAPE, normal(3, 3))", empty: "op(AT[:0], normal(0), SHAPE, normal(3, 3))"}
- ops: [SparseTensorDenseMatMul]
  inputs:
    complex: op(AT, cplx(4), SHAPE, cplx(3, 2))
    complex adjoint: op(AT, cplx(4), SHAPE, cplx(2, 3), adjoint_a=True, adjoint_b=True)
    large: op(np.int64(ids(8, 3000, 2)), normal(3000), np.int64([8, 8]), normal(8, 64))
- ops: [SparseAdd]
  inputs: {ordinary: "op(AT, normal(4), SHAPE, AT[1:3], normal(2), SHAPE, tf.zeros([], x[0].dtype))"}
- ops: [SparseSparseMaximum, SparseSparseMinimum]
  inputs: {ordinary: "op(AT, normal(4), SHAPE, AT[1:3], normal(2), SHAPE)"}
- ops: [SparseSoftmax]
  inputs: {ordinary: "op(AT, normal(4), SHAPE)"}
- ops: [SparseReorder]
  inputs: {ordinary: "op(AT[[2, 0, 3, 1]], normal(4), SHAPE)"}
- ops: [SparseReduceSum]
  inputs: {ordinary: "op(AT, normal(4), SHAPE, 1)"}
- ops: [SparseSlice]
  inputs: {ordinary: "op(AT, normal(4), SHAPE, np.int64([0, 1]), np.int64([3, 2]))"}
- ops: [SparseFillEmptyRows]
  inputs: {ordinary: "op(AT, normal(4), SHAPE, exactly(0.5))"}
- ops: [SparseToDense]
  inputs: {ordinary: "op(AT, SHAPE, normal(4), exactly(0.5))"}
- ops: [RaggedGather]
  inputs: {repeated: "op([np.int64([0, 1, 4])], normal(4), [1, 0, 1], 1)"}
- ops: [RaggedTensorToSparse]
  inputs: {ordinary: "op([np.int64([0, 1, 4])], normal(4))"}
- ops: [RaggedTensorToTensor]
  inputs: {ordinary: "op(np.int64(-1), normal(4), exactly(0.5), [np.int64([0, 1, 4])], ['ROW_SPLITS'])"}
- ops: [RaggedFillEmptyRows]
  inputs: {ordinary: "op(np.int64([0, 0, 2]), normal(3), np.int64(3), exactly(0.5))"}
- ops: [RaggedTensorToVariant, RaggedTensorFromVariant]
  inputs: {session: "raw.RaggedTensorFromVariant(raw.RaggedTensorToVariant([np.int64([0, 1, 4])], normal(4), True), 0, 1, x[0].dtype)[1]"}
- ops: [DenseToCSRSparseMatrix, CSRSparseMatrixToDense]
  inputs: {session: "raw.CSRSparseMatrixToDense(raw.DenseToCSRSparseMatrix(normal(3, 3), AT), x[0].dtype)"}
- ops: [SparseTensorToCSRSparseMatrix, CSRSparseMatrixToSparseTensor]
  inputs: {session: "raw.CSRSparseMatrixToSparseTensor(raw.SparseTensorToCSRSparseMatrix(AT, normal(4), SHAPE), x[0].dtype)[1]"}
- ops: [SparseMatrixMatMul]
  inputs: {session: "op(raw.DenseToCSRSparseMatrix(normal(3, 3), AT), normal(3, 2))"}

# Surrogates: their gradient is by design not their slope.
- ops: [FakeQuantWithMinMaxArgs, QuantizeAndDequantize]
  inputs: {ordinary: "op(normal(4))"}
- ops: [FakeQuantWithMinMaxVars, QuantizeAndDequantizeV2, QuantizeAndDequantizeV4]
  inputs: {ordinary: "op(normal(4), -1.0, 1.0)"}
- ops: [FakeQuantWithMinMaxVarsPerChannel]
  inputs: {ordinary: "op(normal(2, 2), [-1.0, -2.0], [1.0, 2.0])"}
- ops: [QuantizeAndDequantizeV3]
  inputs: {ordinary: "op(normal(4), -1.0, 1.0, 8)"}
- ops: [StatelessRandomGammaV2]
  inputs: {ordinary: "op([3], [1, 2], between(1, 2, 3))"}
- ops: [StatelessParameterizedTruncatedNormal]
  inputs: {ordinary: "op([3], [1, 2], normal(3), between(1, 2, 3), -2.0, 2.0)"}

# Lists, control flow and Python.
- ops: [TensorListFromTensor, TensorListStack]
  inputs: {session: "stacked(listed(normal(3, 2)))"}
- ops: [TensorListPushBack]
  inputs: {session: "stacked(op(listed(normal(3, 2)), normal(2)))"}
- ops: [TensorListSetItem]
  inputs: {session: "stacked(op(listed(normal(3, 2)), 1, normal(2)))"}
- ops: [TensorListGetItem]
  inputs: {session: "op(listed(normal(3, 2)), 1, [2], x[0].dtype)"}
- ops: [TensorListGather]
  inputs: {session: "op(listed(normal(3, 2)), [2, 0], [2], x[0].dtype)", session repeated: "op(listed(normal(3, 2)), [2, 0, 2], [2], x[0].dtype)"}
- ops: [TensorListScatter]
  inputs: {session: "stacked(op(normal(2, 2), [1, 0], [2]))"}
- ops: [TensorListScatterV2]
  inputs: {session: "stacked(op(normal(2, 2), [1, 0], [2], 2))"}
- ops: [TensorListScatterIntoExistingList]
  inputs: {session: "stacked(op(listed(normal(3, 2)), normal(2, 2), [2, 0]))"}
- ops: [TensorListSplit]
  inputs: {session: "stacked(op(normal(4), [-1], np.int64([2, 2])))"}
- ops: [OptionalFromValue, OptionalGetValue]
  inputs: {session: "raw.OptionalGetValue(raw.OptionalFromValue([normal(3)]), [x[0].dtype], [[3]])"}
- ops: [TensorArrayWriteV3, TensorArrayReadV3]
  inputs: {session: "array().write(0, normal(2)).write(1, normal(2)).read(1)"}
- ops: [TensorArrayScatterV3, TensorArrayGatherV3]
  inputs: {session: "array().scatter([1, 0], normal(2, 2)).gather([1, 0])"}
- ops: [TensorArraySplitV3, TensorArrayConcatV3]
  inputs: {session: "array().split(normal(4), [2, 2]).concat()"}
- ops: [Switch, Merge]
  inputs: {session: "tf.cond(tf.reduce_sum(normal(3) ** 2) > 0, lambda: tf.sin(x[0]), lambda: -x[0])"}
- ops: [Enter, Exit, NextIteration]
  inputs: {session: "tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.sin(y) * x[0]), (0, normal(3)))[1]"}
- ops: [StatelessIf]
  inputs: {session with v2: "tf.cond(tf.reduce_sum(normal(3) ** 2) > 0, lambda: tf.sin(x[0]), lambda: -x[0])"}
- ops: [If]
  inputs: {session with v2: "tf.cond(tf.reduce_sum(normal(3) ** 2) > 0, lambda: stateful(tf.sin(x[0])), lambda: -x[0])"}
- ops: [StatelessCase]
  inputs: {session with v2: "tf.switch_case(tf.size(normal(3)) - 2, [lambda: -x[0], lambda: tf.sin(x[0])])"}
- ops: [Case]
  inputs: {session with v2: "tf.switch_case(tf.size(normal(3)) - 2, [lambda: -x[0], lambda: stateful(tf.sin(x[0]))])"}
- ops: [StatelessWhile]
  inputs: {session with v2: "tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.sin(y) * x[0]), (0, normal(3)))[1]"}
- ops: [While]
  inputs: {session with v2: "tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, stateful(tf.sin(y) * x[0])), (0, normal(3)))[1]"}
- ops: [TensorListPopBack]
  inputs: {session: "op(listed(normal(3, 2)), [2], x[0].dtype)[1]"}
- ops: [EagerPyFunc]
  inputs: {session: "tf.reshape(tf.py_function(tf.sin, [normal(3)], x[0].dtype), [3])"}
