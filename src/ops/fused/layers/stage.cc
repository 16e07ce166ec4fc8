#include "ops/fused/layers/stage.h"

namespace runnel {

Epilogue EpilogueOf(const Layer& layer, ChainInputs inputs, int residual, int64_t pixel, int64_t channel) {
  Epilogue epilogue = {.scale = layer.scale.has_value() ? layer.scale.data<float>() : nullptr,
                       .bias = layer.bias.has_value() ? layer.bias.data<float>() : nullptr,
                       .activation = layer.activation};
  if (residual != Layer::kNone) {
    epilogue.residual = inputs[residual].data;
    epilogue.residual_coding = inputs[residual].coding;
  }
  return epilogue.From(channel, pixel * layer.outputs + channel);
}

LineForm FormAfter(const Window& window, int line_axis, int64_t channels) {
  return {window.batch, window.axes[line_axis].output, line_axis == 1 ? window.axes[2].output : 1, channels,
          channels};
}

}  // namespace runnel
