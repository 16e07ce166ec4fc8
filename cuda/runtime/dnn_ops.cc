#include "cuda/net/map_builder.h"
#include "cuda/runtime/dnn_graph.h"
#include "cuda/runtime/launches.h"

namespace runnel::cuda {
namespace {

// cuDNN names the channels before the height, however they lie.
View AsImage(const View& view, const Dims& sizes) {
  return View::Dense(view.buffer, sizes, view.offset).Permuted({0, 3, 1, 2});
}

void AddPointwise(DnnGraph& graph, cudnnPointwiseMode_t mode, const Descriptor& x, const Descriptor* addend,
                  const Descriptor& y, bool stops_at_six = false) {
  Descriptor& kind = graph.New(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                         .Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                         .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  if (stops_at_six) kind.Set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, 6.0);
  Descriptor& operation = graph.NewOperation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  if (addend != nullptr) operation.Link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *addend);
  operation.Link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, kind.Finalize())
      .Link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
      .Link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y)
      .Finalize();
}

}  // namespace

Launch DnnConvolution(Workshop& workshop, const Convolution& convolution) {
  Launch launch;
  const View outputs_first = convolution.filter.Permuted({3, 0, 1, 2});
  const View filter = workshop.Derive(outputs_first, outputs_first.sizes, launch, [&](const View& to) {
    return workshop.MapKernel(CopyMap(workshop.net, outputs_first, to));
  });
  const auto graph = std::make_shared<DnnGraph>();
  const auto tensor = [&](const View& view, const Dims& sizes) {
    return &graph->Tensor(workshop, AsImage(view, sizes));
  };
  const Epilogue& epilogue = convolution.epilogue;
  const Dims& sizes = convolution.out.sizes;

  // cuDNN's ready-made kernels know one form: a convolution, a residual, a bias and a ReLU, in that order.
  std::vector<const Descriptor*> addends;
  if (epilogue.residual) addends.push_back(tensor(*epilogue.residual, sizes));
  if (epilogue.bias) addends.push_back(tensor(*epilogue.bias, {1, 1, 1, sizes[3]}));
  const bool activates = epilogue.activation != Activation::kNone;
  std::vector<const Descriptor*> results(addends.size() + (activates ? 1 : 0));
  for (const Descriptor*& result : results) result = &graph->Passing(AsImage(convolution.out, sizes));
  results.push_back(tensor(convolution.out, sizes));

  const Window& window = convolution.window;
  const Descriptor& geometry =
      graph->New(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{2})
          .SetInts(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.padding_before)
          .SetInts(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.padding_after)
          .SetInts(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilation)
          .SetInts(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.stride)
          .Finalize();
  graph->NewOperation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, *tensor(convolution.image, convolution.image.sizes))
      .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, *tensor(filter, filter.sizes))
      .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, *results[0])
      .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, geometry)
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .Finalize();
  for (size_t index = 0; index < addends.size(); ++index)
    AddPointwise(*graph, CUDNN_POINTWISE_ADD, *results[index], addends[index], *results[index + 1]);
  if (activates) {
    AddPointwise(*graph, CUDNN_POINTWISE_RELU_FWD, *results[addends.size()], nullptr, *results.back(),
                 epilogue.activation == Activation::kRelu6);
  }
  return launch.Then(graph->Fastest(workshop, Describe(workshop.net, convolution), false));
}

Launch LaunchFor(Workshop& workshop, const Attention& attention) {
  const auto graph = std::make_shared<DnnGraph>();
  const auto tensor = [&](View view) -> const Descriptor& {
    // cuDNN checks even the stride of an axis that has one entry.
    int64_t span = view.sizes[3];
    for (int axis = 0; axis < 3; ++axis) span = std::max(span, view.sizes[axis] * view.strides[axis]);
    for (int axis = 0; axis < 3; ++axis)
      view.strides[axis] = view.sizes[axis] == 1 ? span : view.strides[axis];
    return graph->Tensor(workshop, view);
  };
  graph->NewOperation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
      .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, tensor(attention.query))
      .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, tensor(attention.key))
      .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, tensor(attention.value))
      .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, tensor(attention.out))
      .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, graph->Scalar(attention.scale))
      .Finalize();
  return graph->Fastest(workshop, Describe(workshop.net, attention), true);
}

}  // namespace runnel::cuda
