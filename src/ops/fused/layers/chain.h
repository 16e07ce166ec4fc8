#pragma once

// What _RunnelLayers computes: a run of layers, each of which reads the one before. docs/internals/fusion.md
// says how it is found and run. Every tensor has its channels last.

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "graph/attrs.h"
#include "kernels/dnn/epilogue.h"
#include "kernels/quantize.h"
#include "ops/fused/row_program.h"
#include "ops/nn/image_attrs.h"
#include "tensor/handles.h"

namespace runnel {

// What calibration has seen of a tensor. Thread-safe while it takes more.
struct TensorStatistics {
  void Take(CodedRows floats, int64_t images, int64_t pixels, int64_t channels);

  std::mutex mutex;
  ValueRange range;
  int64_t image_pixels = 0;
  int64_t rows = 0;
  // Sums over the rows: of each channel's square, and of the square of the row's largest magnitude.
  std::vector<double> squares;
  double largest_squares = 0;
};

struct Layer {
  enum class Kind : uint8_t { kAffine, kProduct, kDepthwise, kMaxPool, kAveragePool, kMap };
  static constexpr int kNone = -1;

  // Over the height and width of an image, or along a sequence as along an image one pixel high.
  struct Slide {
    WindowAttrs attrs;
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    bool is_dilated = false;
  };

  // A product in bfloat16 or int8.
  struct Narrowing {
    // Of its input. If each row has a step of its own, this one is 1.
    Coding coding;
    bool codes_each_row = false;
    Tensor panels;
    Tensor starts;  // May have no value.
    // The panels are those of TransformToBFloat16.
    bool is_transformed = false;
  };

  bool HasWeights() const { return kind == Kind::kProduct || kind == Kind::kDepthwise; }
  int64_t Taps() const { return slide ? slide->sizes[0] * slide->sizes[1] : 1; }

  Kind kind = Kind::kAffine;
  std::string label;
  int64_t inputs = 0;  // Channels, as the next.
  int64_t outputs = 0;
  std::optional<Slide> slide;

  // [taps, inputs, outputs], or for a depthwise layer [taps, channels].
  Tensor weights;
  bool is_transposed = false;
  // They have been through PackInPlace.
  bool is_packed = false;
  // The graph itself computes this product in bfloat16.
  bool was_bfloat16 = false;
  // It takes the place of the weights.
  std::optional<Narrowing> narrowing;
  // Of its input, during calibration.
  std::shared_ptr<TensorStatistics> seen;

  // Then activation(x * scale + bias + residual), in which any part may be missing.
  Tensor scale;
  Tensor bias;
  int residual = kNone;  // An input of the node.
  Activation activation;

  // Of a map. Each operand is an input of the node, or kNone for the layer before.
  std::shared_ptr<const RowProgram> program;
  std::vector<int> operands;
};

// The node's attribute holds one. No graph that comes from outside can, so its kernel may trust it.
struct LayerChain : VariantValue {
  // Some neighbouring channels of one of the node's inputs.
  struct Piece {
    int input;
    int64_t first;
    int64_t channels;
  };

  // Null unless the attributes are those of _RunnelLayers.
  static std::shared_ptr<LayerChain> Of(const Attrs& attrs);
  EncodedVariant Encode() const override;

  // Side by side, they are what the first layer reads.
  std::vector<Piece> pieces;
  std::string source_label;
  std::vector<Layer> layers;
  // A second output is the mean of the first over its height and width.
  bool gives_mean = false;
  bool mean_keeps_axes = false;

  std::vector<Coding> input_codings;
  Coding output_coding;
  // Of the first output, during calibration.
  std::shared_ptr<TensorStatistics> seen;
};

}  // namespace runnel
