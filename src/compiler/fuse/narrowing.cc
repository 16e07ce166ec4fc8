#include "compiler/fuse/narrowing.h"

#include <algorithm>
#include <cmath>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/dnn/coded_rows.h"
#include "kernels/dnn/narrow_weights.h"
#include "kernels/dnn/winograd.h"
#include "ops/fused/layers/chain.h"
#include "tensor/constant_pool.h"

namespace runnel {
namespace {

// A layer stays in float32 if int8 would add more noise than this share of its signal, as roots of mean
// squares.
constexpr double kMostNoise = 0.06;

// A shallower product would take longer to convert its input than it saves, and fewer channels would leave
// its words half empty. A window with few outputs has a quicker way in float32.
bool IsWorthNarrowing(const Layer& layer) {
  return layer.kind == Layer::Kind::kProduct && layer.inputs >= 3 &&
         layer.inputs * layer.Taps() >= (layer.inputs < 8 ? 64 : 16) && (!layer.slide || layer.outputs > 8);
}

// Zero has a code of its own, for padding.
Coding CodingFor(const ValueRange& range) {
  const float step = std::max(range.max / 255 - range.min / 255, 1e-20F);
  return {Precision::kInt8, static_cast<uint8_t>(std::lround(-range.min / step)), step};
}

Tensor WeightMatrix(const Layer& layer) {
  return layer.is_transposed ? Transposed(layer.weights, {{1, 0}})
                             : layer.weights.Reshaped({layer.Taps() * layer.inputs, layer.outputs});
}

// An estimate that takes the input's channels as unrelated, and each rounding error as spread evenly over its
// step.
double NoiseShare(const Layer& layer, const Tensor& weights, const ChannelCodes& codes, double step_squared) {
  const TensorStatistics& seen = *layer.seen;
  const auto rows = static_cast<double>(seen.rows);
  const float* const scales = layer.scale.has_value() ? layer.scale.data<float>() : nullptr;
  const float* const largest = codes.scales.data<float>();
  const float* weight = weights.data<float>();
  const auto* code = codes.codes.data<int8_t>();
  double signal = 0;
  double noise = 0;
  for (int64_t row = 0; row < weights.dim(0); ++row) {
    const double square = seen.squares[row % layer.inputs] / rows;
    double weight_squares = 0;
    double error_squares = 0;
    for (int64_t column = 0; column < layer.outputs; ++column, ++weight, ++code) {
      const float scale = scales != nullptr ? scales[column] : 1;
      const double scaled = *weight * scale;
      const double error = scaled - static_cast<float>(*code) * largest[column] * scale / kWeightReach;
      weight_squares += scaled * scaled;
      error_squares += error * error;
    }
    signal += weight_squares * square;
    noise += weight_squares * std::min(step_squared / 12, square) + error_squares * square;
  }
  return noise == 0 ? 0 : std::sqrt(noise / signal);
}

// Winograd's algorithm doubles the error, which a graph that names its own dtypes has not asked for.
void NarrowToBFloat16(Layer& layer) {
  using Pair = std::vector<int64_t>;
  const bool transforms = layer.slide && layer.slide->sizes == Pair{3, 3} &&
                          layer.slide->strides == Pair{1, 1} && !layer.slide->is_dilated &&
                          layer.inputs % 2 == 0 && std::min(layer.inputs, layer.outputs) >= 32 &&
                          !layer.was_bfloat16;
  layer.narrowing = {.coding = {Precision::kBFloat16},
                     .panels = transforms ? TransformToBFloat16(layer.weights)
                                          : PackWords(CastTo(DType::kBFloat16, WeightMatrix(layer)),
                                                      layer.Taps(), layer.outputs),
                     .is_transformed = transforms};
}

// An image's pixels share the range that calibration found. Each row of a matrix or a sequence gets its own
// as it comes, which loses less and needs no samples.
void NarrowToInt8(Layer& layer, bool is_on_images, PrecisionReport& report) {
  const Tensor weights = WeightMatrix(layer);
  if (weights.dim(0) > kMostCodeTerms ||
      !std::isfinite(LargestMagnitude(weights.data<float>(), weights.elements())))
    return;
  const bool is_calibrated = layer.seen != nullptr && layer.seen->rows > 0;
  if (!is_calibrated && layer.slide) {
    ++report.uncalibrated;
    return;
  }
  ChannelCodes codes = QuantizeChannels(weights, layer.outputs);
  bool codes_each_row = !is_calibrated || (!is_on_images && !layer.slide);
  if (is_calibrated) {
    const double step = CodingFor(layer.seen->range).step;
    if (!codes_each_row && NoiseShare(layer, weights, codes, step * step) > kMostNoise) {
      if (layer.slide) return report.too_lossy.push_back(layer.label);
      codes_each_row = true;
    }
    const double row_steps =
        layer.seen->largest_squares / static_cast<double>(layer.seen->rows * kWeightReach * kWeightReach);
    if (codes_each_row && NoiseShare(layer, weights, codes, row_steps) > kMostNoise)
      return report.too_lossy.push_back(layer.label);
  }
  const Coding coding = codes_each_row ? Coding{Precision::kInt8, kMiddleCode} : CodingFor(layer.seen->range);
  const std::span<float> scales = codes.scales.mutable_span<float>();
  for (size_t column = 0; column < scales.size(); ++column)
    scales[column] *=
        coding.step / kWeightReach * (layer.scale.has_value() ? layer.scale.data<float>()[column] : 1);
  layer.scale = codes.scales;
  layer.narrowing = {coding, codes_each_row, PackWords(codes.codes, layer.Taps(), layer.outputs),
                     StartsOfSums(codes.codes, layer.outputs, coding.zero)};
}

// What the chains that read a value would like it to be.
struct Demand {
  // The first product or map that reads it needs floats, or was left in float32 for its accuracy.
  bool needs_floats = false;
  // It is the residual of a narrow product, or reaches its input through nothing but pooling and joining.
  bool feeds_narrow_product = false;
};

class EdgeNarrowing {
 public:
  EdgeNarrowing(Graph& graph, Precision precision)
      : graph_(graph), precision_(precision), uses_(FindUses(graph)) {}

  // Consumers first, since a concatenation or a pooling wants what its own readers do.
  void Run() {
    const std::vector<Node*> order = TopologicalOrder(graph_);
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      if (const auto chain = LayerChain::Of((*node)->attrs)) NarrowOutput(**node, *chain);
    }
  }

 private:
  static void SetType(Node& node, const char* attr, int index, DType dtype) {
    AttrList types = node.attrs.List(attr);
    types.types[index] = dtype;
    node.attrs.Set(attr, std::move(types));
  }

  void Ask(const LayerChain& reader, int input, Demand& demand) const {
    const auto is_operand = [&](const Layer& layer) { return std::ranges::count(layer.operands, input) > 0; };
    if (precision_ != Precision::kBFloat16 && std::ranges::any_of(reader.layers, is_operand))
      demand.needs_floats = true;
    demand.feeds_narrow_product |= std::ranges::any_of(reader.layers, [&](const Layer& layer) {
      return layer.residual == input && layer.narrowing && !layer.narrowing->codes_each_row;
    });
    if (std::ranges::count(reader.pieces, input, &LayerChain::Piece::input) == 0) return;
    const auto first = std::ranges::find_if(reader.layers, [](const Layer& layer) {
      return layer.kind != Layer::Kind::kMaxPool && layer.kind != Layer::Kind::kAveragePool;
    });
    const bool is_narrow = first == reader.layers.end()
                               ? !reader.output_coding.is_float()
                               : first->narrowing && !first->narrowing->codes_each_row;
    demand.feeds_narrow_product |= is_narrow;
    demand.needs_floats |= !is_narrow && first != reader.layers.end() &&
                           (precision_ != Precision::kBFloat16 || first->HasWeights());
  }

  void NarrowOutput(Node& node, LayerChain& chain) const {
    Demand demand;
    std::vector<Use> readers;
    for (const Use& use : uses_[node.id]) {
      if (use.input == Use::kControl || use.consumer->inputs[use.input].port != 0) continue;
      const auto reader = LayerChain::Of(use.consumer->attrs);
      if (reader == nullptr) return;
      Ask(*reader, use.input, demand);
      readers.push_back(use);
    }
    if (readers.empty() || demand.needs_floats ||
        (precision_ != Precision::kBFloat16 && !demand.feeds_narrow_product))
      return;
    if (precision_ != Precision::kInt8) {
      chain.output_coding = {Precision::kBFloat16};
    } else if (chain.seen != nullptr && chain.seen->rows > 0) {
      chain.output_coding = CodingFor(chain.seen->range);
    }
    SetType(node, "Tout", 0, chain.output_coding.dtype());
    for (const Use& use : readers) {
      LayerChain::Of(use.consumer->attrs)->input_codings[use.input] = chain.output_coding;
      SetType(*use.consumer, "Tin", use.input, chain.output_coding.dtype());
    }
  }

  Graph& graph_;
  const Precision precision_;
  const std::vector<std::vector<Use>> uses_;
};

}  // namespace

PrecisionReport NarrowLayers(Graph& graph, Precision precision,
                             const std::function<void(Graph graph)>& calibrate) {
  std::vector<std::shared_ptr<LayerChain>> chains;
  for (const Node* node : graph.nodes()) {
    if (auto chain = LayerChain::Of(node->attrs)) chains.push_back(std::move(chain));
  }
  if (calibrate && precision != Precision::kFloat32) {
    for (const auto& chain : chains) {
      if (precision != Precision::kInt8) break;
      chain->seen = std::make_shared<TensorStatistics>();
      for (Layer& layer : chain->layers) {
        if (IsWorthNarrowing(layer)) layer.seen = std::make_shared<TensorStatistics>();
      }
    }
    calibrate(graph.Clone());
  }

  PrecisionReport report;
  const bool has_bfloat16 = NativePanelFormat().Has(Precision::kBFloat16);
  for (const auto& chain : chains) {
    for (Layer& layer : chain->layers) {
      if (IsWorthNarrowing(layer) && precision == Precision::kInt8) {
        // The few pixels of a squeeze-and-excite block tell little of its range.
        NarrowToInt8(layer,
                     layer.weights.rank() == 4 && layer.seen != nullptr && layer.seen->image_pixels > 1,
                     report);
      } else if (IsWorthNarrowing(layer) &&
                 (precision == Precision::kBFloat16 || (layer.was_bfloat16 && has_bfloat16))) {
        NarrowToBFloat16(layer);
      }
      layer.seen = nullptr;
      if (!layer.narrowing) continue;
      layer.narrowing->panels = ShareConstant(layer.narrowing->panels);
      layer.weights.Clear();
      ++report.narrow;
    }
  }
  if (report.narrow > 0) EdgeNarrowing(graph, precision).Run();
  for (const auto& chain : chains) chain->seen = nullptr;
  return report;
}

}  // namespace runnel
