#include "base/parallel.h"
#include "ops/nn/image_attrs.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class ExtractPatches : public Kernel {
 public:
  explicit ExtractPatches(const KernelSetup& setup)
      : layout_(setup.attrs, setup.op == "ExtractVolumePatches" ? 5 : 4),
        window_(setup.attrs, layout_),
        sizes_(SpatialSteps(layout_.AxisValues(setup.attrs.Ints("ksizes"), "ksizes"), "ksizes")),
        strides_(SpatialSteps(layout_.AxisValues(setup.attrs.Ints("strides"), "strides"), "strides")) {
    if (!IsPlain(setup.input_types[0].dtype))
      throw Unimplemented("patches of ", setup.input_types[0].dtype, " are not supported");
  }

  void Run(KernelContext& c) const override {
    const Tensor images = layout_.ToChannelsLast(c.input(0), "input");
    const Window window = window_.Place(images.shape(), sizes_, strides_);
    Shape patch(sizes_);
    patch.Append(images.shape().back());
    Tensor& patches =
        c.SetOutput(0, Tensor::Zeros(images.dtype(), OutputShape(window, layout_.rank(), patch.elements())));
    if (patches.elements() == 0) return;
    const int64_t bytes = patch.back() * PlainSize(images.dtype());
    const char* from = static_cast<const char*>(images.raw());
    char* to = static_cast<char*>(patches.mutable_raw());
    ParallelFor(window.batch * window.OutputPixels(), window.Taps() * (4 + bytes / 8.0),
                [&](int64_t begin, int64_t end) {
                  for (int64_t pixel = begin; pixel < end; ++pixel) {
                    window.ForEachTap(pixel, [&](int64_t tap, int64_t source) {
                      std::memcpy(to + (pixel * window.Taps() + tap) * bytes, from + source * bytes, bytes);
                    });
                  }
                });
  }

 private:
  ImageLayout layout_;
  WindowAttrs window_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> strides_;
};

}  // namespace

#define PATCHES " -> (patches: T) where ksizes: list(int), strides: list(int), T: type, padding: string"

void AddPatchOps(OpRegistry& ops) {
  ops.Add<ExtractPatches>("ExtractImagePatches(images: T)" PATCHES ", rates: list(int)", shapes::Patches);
  ops.Add<ExtractPatches>("ExtractVolumePatches(input: T)" PATCHES, shapes::Patches);
}

}  // namespace runnel
