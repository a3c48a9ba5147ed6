# GPU kernels that are nondeterministic by default.
# Source: doc/d9m/tensorflow_status.md in NVIDIA/framework-reproducibility, which covers TensorFlow
# up to 2.11. For later versions this assumes that nothing has changed.
# The last three rows are the further ops that TensorFlow 2.22 refuses under determinism.
#   cured_from: the first version whose determinism switch cures it; left out if none does
#   cudnn: TF_CUDNN_DETERMINISTIC alone is enough
#   inference_only: only with training=False
#   xla: `only` for XLA's own kernels, and `too` for those that XLA calls. It runs none of the others.
- what: cuDNN convolution backprop
  ops: [Conv2DBackpropFilter, Conv2DBackpropInput, Conv3DBackpropFilterV2, Conv3DBackpropInputV2]
  cured_from: "1.14"
  cudnn: yes
  xla: too
- what: convolution, whose cuDNN algorithm is chosen by timing,
  ops: [Conv2D, Conv3D]
  cured_from: "1.14"
  cudnn: yes
  xla: too
- what: cuDNN max-pool backprop
  ops: [MaxPoolGrad, MaxPoolGradV2, MaxPool3DGrad]
  cured_from: "1.14"
  cudnn: yes
- what: bias_add backprop
  ops: [BiasAddGrad]
  cured_from: "2.1"
- what: bilinear resize backprop
  ops: [ResizeBilinearGrad]
  cured_from: "2.4"
- what: CTC loss
  ops: [CTCLoss, CTCLossV2]
  cured_from: "2.6"
- what: dense softmax cross-entropy
  ops: [SoftmaxCrossEntropyWithLogits]
  cured_from: "2.6"
- what: sparse softmax cross-entropy
  ops: [SparseSoftmaxCrossEntropyWithLogits]
  cured_from: "2.7"
- what: segment sums and products
  ops: [SegmentSum, SegmentSumV2, UnsortedSegmentSum, SegmentProd, SegmentProdV2, UnsortedSegmentProd]
  cured_from: "2.7"
- what: gather backprop
  ops: [GatherV2, GatherNd]
  cured_from: "2.7"
- what: scatter_nd
  ops: [ScatterNd, TensorScatterAdd, TensorScatterSub, TensorScatterUpdate]
  cured_from: "2.7"
- what: the filter gradient of depthwise convolution
  ops: [DepthwiseConv2dNativeBackpropFilter]
  cured_from: "2.10"
- what: fused batch norm backprop with training=False
  ops: [FusedBatchNormGrad, FusedBatchNormGradV2, FusedBatchNormGradV3]
  inference_only: yes
- what: nearest-neighbour resize backprop
  ops: [ResizeNearestNeighborGrad]
- what: crop_and_resize backprop
  ops: [CropAndResizeGradImage, CropAndResizeGradBoxes]
- what: adjust_contrast
  ops: [AdjustContrastv2]
- what: bincount
  ops: [Bincount, DenseBincount]
- what: sparse_dense_matmul
  ops: [SparseTensorDenseMatMul]
- what: scatters under XLA
  ops: [GatherV2, GatherNd, ScatterNd, TensorScatterAdd, TensorScatterSub, TensorScatterUpdate, UnsortedSegmentSum,
    UnsortedSegmentProd, SegmentSumV2, SegmentProdV2]
  cured_from: "2.8"
  xla: only
- what: reductions under XLA
  ops: [BiasAddGrad, Sum, Mean]
  cured_from: "2.2"
  xla: only
- what: dilation backprop
  ops: [Dilation2DBackpropInput, Dilation2DBackpropFilter]
- what: the backprop of max-pool with argmax
  ops: [MaxPoolGradWithArgmax]
- what: fake quantisation backprop
  ops: [FakeQuantWithMinMaxVarsGradient, FakeQuantWithMinMaxVarsPerChannelGradient]
