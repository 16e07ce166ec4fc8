#include "kernels/dnn/depthwise.h"
#include "kernels/dnn/window_sweeps.h"
#include "ops/fused/layers/stage.h"

namespace runnel {
namespace {

class WindowStage : public LayerStage {
 public:
  WindowStage(const Layer& layer, const LineForm& form, const Window& window, int line_axis)
      : layer_(layer), window_(window), line_axis_(line_axis) {
    input = form;
    output = FormAfter(window, line_axis, form.channels);
    along = window.axes[line_axis];
    takes_some_channels = writes_any_coding = layer.kind == Layer::Kind::kDepthwise;
    line_ns = DepthwiseRowCostNs(Part({0, 1}), form.channels);
  }

  void Run(ChainInputs inputs, const Band& band) const override {
    const Window part = Part(band.lines);
    if (layer_.kind != Layer::Kind::kDepthwise) {
      return PoolFloats(layer_.kind == Layer::Kind::kMaxPool ? PoolKind::kMax : PoolKind::kAverage, part,
                        output.channels, band.from.floats(), band.to.floats());
    }
    Epilogue epilogue =
        EpilogueOf(layer_, inputs, residual, band.lines.first * output.width, band.channels.first);
    epilogue.result_coding = band.to.coding;
    ConvolveDepthwiseRows(part,
                          {band.channels.size(), band.from.floats(), band.from.stride,
                           layer_.weights.data<float>() + band.channels.first, output.channels, band.to.data,
                           band.to.stride, epilogue},
                          0, part.axes[1].output);
  }

 private:
  // The lines that these need, as a small image of their own.
  Window Part(Interval lines) const {
    const Interval needed = Needs(lines);
    Window part = window_;
    WindowAxis& axis = part.axes[line_axis_];
    const int64_t image = lines.first / axis.output;
    axis.padding = needed.first - image * axis.input - axis.Start(lines.first - image * axis.output);
    axis.input = needed.size();
    axis.output = lines.size();
    part.batch = 1;
    return part;
  }

  const Layer& layer_;
  const Window window_;
  const int line_axis_;
};

}  // namespace

std::unique_ptr<LayerStage> MakeWindowStage(const Layer& layer, const LineForm& input, const Window& window,
                                            int line_axis) {
  return std::make_unique<WindowStage>(layer, input, window, line_axis);
}

}  // namespace runnel
