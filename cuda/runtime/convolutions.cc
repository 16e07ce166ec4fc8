// cuDNN is at its best on the tensor cores. In plain floats with the channels last, a product often beats it.
#include "cuda/net/map_builder.h"
#include "cuda/runtime/launches.h"

namespace runnel::cuda {
namespace {

constexpr int64_t kMostScratchElements = int64_t{1} << 28;
// With fewer, the transforms cost more than they save.
constexpr int64_t kFewestWinogradChannels = 16;

void RefuseHugeScratch(int64_t elements) {
  if (elements > kMostScratchElements)
    throw Fault(Fault::Kind::kUnsupported, "its scratch would be too large");
}

Launch Depthwise(Workshop& workshop, const Convolution& convolution) {
  return workshop.Kernel(
      DepthwiseSource(convolution, workshop.net.TypeOf(convolution.out)),
      {workshop.AddressOf(convolution.image), workshop.AddressOf(convolution.filter),
       workshop.AddressOf(convolution.epilogue.bias), workshop.AddressOf(convolution.epilogue.residual),
       workshop.AddressOf(convolution.out)});
}

Launch ByPatches(Workshop& workshop, const Convolution& convolution) {
  const Type type = workshop.net.TypeOf(convolution.out);
  const int64_t outputs = convolution.out.sizes[3];
  const int64_t pixels = convolution.out.elements() / outputs;
  const int64_t depth = convolution.filter.elements() / outputs;
  const int64_t row_length = (depth + kAlignment - 1) / kAlignment * kAlignment;
  RefuseHugeScratch(pixels * row_length);
  Launch launch;
  const View patches = workshop.AddScratch(type, {pixels, row_length}, launch.scratch_bytes);
  launch.Then(workshop.Kernel(PatchesSource(convolution, type, row_length),
                              {workshop.AddressOf(convolution.image), workshop.AddressOf(patches)}));
  Product product{patches, *convolution.filter.Reshaped({depth, outputs}),
                  *convolution.out.Reshaped({pixels, outputs}), convolution.epilogue};
  if (product.epilogue.residual)
    product.epilogue.residual = product.epilogue.residual->Reshaped(product.out.sizes);
  if (row_length > depth) {
    product.b = workshop.Derive(product.b, {row_length, outputs}, launch, [&](const View& padded) {
      MapBuilder zeros(workshop.net, {row_length - depth, outputs});
      zeros.Store(padded.Sliced(0, depth, row_length - depth), zeros.Number(type, 0));
      return workshop.MapKernel(zeros.Finish())
          .Then(workshop.MapKernel(CopyMap(workshop.net, product.b, padded.Sliced(0, 0, depth))));
    });
  }
  return launch.Then(LaunchFor(workshop, product));
}

Launch ByWinograd(Workshop& workshop, const Convolution& convolution, int tile) {
  const WinogradSources sources(convolution, tile);
  const int64_t inputs = convolution.image.sizes[3];
  const int64_t outputs = convolution.out.sizes[3];
  RefuseHugeScratch(sources.points * sources.tiles * (inputs + outputs));
  Launch launch;
  const View filter =
      workshop.Derive(convolution.filter, {sources.points, inputs, outputs}, launch, [&](const View& to) {
        return workshop.Kernel(sources.filter,
                               {workshop.AddressOf(convolution.filter), workshop.AddressOf(to)});
      });
  const View before =
      workshop.AddScratch(Type::kFloat, {sources.points, sources.tiles, inputs}, launch.scratch_bytes);
  const View after =
      workshop.AddScratch(Type::kFloat, {sources.points, sources.tiles, outputs}, launch.scratch_bytes);
  return launch
      .Then(workshop.Kernel(sources.spread,
                            {workshop.AddressOf(convolution.image), workshop.AddressOf(before)}))
      .Then(LaunchFor(workshop, Product{before, filter, after}))
      .Then(workshop.Kernel(
          sources.collect,
          {workshop.AddressOf(after), workshop.AddressOf(convolution.epilogue.bias),
           workshop.AddressOf(convolution.epilogue.residual), workshop.AddressOf(convolution.out)}));
}

}  // namespace

Launch LaunchFor(Workshop& workshop, const Convolution& convolution) {
  if (convolution.filter.sizes[2] == 1 && convolution.image.sizes[3] > 1)
    return Depthwise(workshop, convolution);
  std::vector<Candidate> candidates{[&] { return DnnConvolution(workshop, convolution); }};
  if (!convolution.epilogue.empty()) {
    candidates.emplace_back([&] {
      return DnnConvolution(workshop,
                            {convolution.image, convolution.filter, convolution.out, convolution.window})
          .Then(Finishing(workshop, convolution.out, convolution.epilogue));
    });
  }
  const bool is_grouped = convolution.filter.sizes[2] != convolution.image.sizes[3];
  if (!is_grouped) candidates.emplace_back([&] { return ByPatches(workshop, convolution); });
  // The transforms magnify rounding errors, which only full floats can afford.
  const Window& window = convolution.window;
  if (!is_grouped && workshop.context.options.precision == Precision::kFloat &&
      workshop.net.TypeOf(convolution.out) == Type::kFloat && window.size == std::array<int64_t, 2>{3, 3} &&
      window.stride == Window().stride && window.dilation == Window().dilation &&
      convolution.image.sizes[3] >= kFewestWinogradChannels) {
    for (const int tile : {2, 4})
      candidates.emplace_back([&, tile] { return ByWinograd(workshop, convolution, tile); });
  }
  return workshop.Fastest(Text(workshop.IsFixed(convolution.filter), Describe(workshop.net, convolution)),
                          candidates);
}

}  // namespace runnel::cuda
