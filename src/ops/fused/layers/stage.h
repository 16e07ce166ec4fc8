#pragma once

// A chain's layers become stages, for inputs of certain shapes. A stage can make any band of its output from
// the matching band of its input, so a thread can take one band through several stages within its cache.

#include <algorithm>
#include <memory>
#include <span>

#include "kernels/dnn/convolution.h"
#include "ops/fused/layers/chain.h"

namespace runnel {

struct Interval {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
};

// A tensor as lines of pixels, which count on through the batch. A line is a row of an image, or one element
// of a sequence or row of a matrix.
struct LineForm {
  int64_t batch = 1;
  int64_t length = 1;  // Lines in an image.
  int64_t width = 1;   // Pixels in a line.
  int64_t channels = 0;
  int64_t stride = 0;  // Numbers from one pixel to the next.
  Coding coding;

  int64_t lines() const { return batch * length; }
  int64_t pixels() const { return lines() * width; }
  int64_t LineBytes() const { return width * stride * coding.bytes(); }
};

// The node's inputs, and after them any that have been broadcast.
using ChainInputs = std::span<const CodedRows>;

// Some lines and channels of a stage's output. Unless the stage works on any run of lines, they lie in one
// image.
struct Band {
  Interval lines;
  Interval channels;
  // At the first line that they need, and at their own first channel unless the stage is a product.
  CodedRows from;
  CodedRows to;
  bool is_to_scratch = false;
};

class LayerStage {
 public:
  virtual ~LayerStage() = default;

  // On the calling thread. How the output is cut into bands makes no difference to it.
  virtual void Run(ChainInputs inputs, const Band& band) const = 0;
  // A product shares out all its work itself, as suits its sizes.
  virtual void RunWhole(ChainInputs inputs, CodedRows from, CodedRows to) const {
    Run(inputs, {{0, output.lines()}, {0, output.channels}, from, to});
  }

  // The lines of the input that these of the output read.
  Interval Needs(Interval lines) const {
    if (!along) return lines;
    const int64_t image = lines.first / along->output;
    const auto inside = [&](int64_t line) {
      return image * along->input + std::clamp<int64_t>(line, 0, along->input);
    };
    return {inside(along->Start(lines.first - image * along->output)),
            inside(along->Start(lines.end - 1 - image * along->output) + along->Extent())};
  }

  LineForm input;
  LineForm output;
  // How a window moves from line to line, if there is one.
  std::optional<WindowAxis> along;
  bool is_product = false;
  bool runs_only_whole = false;
  // RunWhole gives the same bits as Run.
  bool keeps_sums_whole = false;
  // Whether it can make some channels alone, into an array of their own.
  bool takes_some_channels = false;
  bool writes_any_coding = true;
  double line_ns = 0;
  int64_t weight_bytes = 0;
  // The input of the node that its epilogue adds.
  int residual = Layer::kNone;
};

// A layer's constants for its epilogue, and its residual from this pixel and channel on.
Epilogue EpilogueOf(const Layer& layer, ChainInputs inputs, int residual, int64_t pixel, int64_t channel);

// Gathers, converts and pads, and may apply a layer's epilogue on the way.
class CopyStage : public LayerStage {
 public:
  CopyStage(const LineForm& form, std::vector<LayerChain::Piece> pieces, const Layer* layer = nullptr);

  // Puts zeros around each image, as `lines` and `pixels` would read them, and after each pixel up to
  // `stride`.
  void Pad(const WindowAxis& lines, const WindowAxis& pixels, int64_t stride);
  void Run(ChainInputs inputs, const Band& band) const override;

 private:
  void Move(ChainInputs inputs, CodedRows from, int64_t pixel, int64_t count, Interval channels,
            CodedRows to) const;

  // Without any, it reads the stage before.
  std::vector<LayerChain::Piece> pieces_;
  const Layer* layer_;
  int64_t margin_ = 0;
};

// Runs a row program.
class MapStage : public LayerStage {
 public:
  // Where an operand's numbers lie. A stride of zero repeats them.
  struct Operand {
    int input = Layer::kNone;
    int64_t image_stride = 0;
    int64_t pixel_stride = 0;
    bool has_channels = true;
    bool is_vector = false;
  };

  MapStage(const LineForm& form, const RowProgram& program, std::vector<Operand> operands);

  void Run(ChainInputs inputs, const Band& band) const override;
  void RunPixels(ChainInputs inputs, Interval pixels, Interval channels, const CodedRows& from,
                 const CodedRows& to) const;

 private:
  const RowProgram& program_;
  const std::vector<Operand> operands_;
  RowProgram::Schedule schedule_;
  int64_t block_floats_;
  // Whether some operand starts anew with each image.
  bool stops_at_images_ = false;
};

// What a layer's plans share.
struct LayerCaches {
  explicit LayerCaches(const Layer& layer)
      : convolution({.is_constant = true, .allows_any_algorithm = true, .is_packed = layer.is_packed}) {}

  WeightCache panels{true};
  Convolution convolution;
};

// `window` is the layer's on the padded input, if it has one. `tail` may be null, and is elementwise.
std::unique_ptr<LayerStage> MakeProductStage(const Layer& layer, LayerCaches& caches, const LineForm& input,
                                             const std::optional<Window>& window, int line_axis,
                                             std::unique_ptr<MapStage> tail);
// For the shapes for which a convolution has a shortcut. It takes dense floats and gives floats, or takes the
// bfloat16 of a transformed layer.
std::unique_ptr<LayerStage> MakeConvolutionStage(const Layer& layer, const LayerCaches& caches,
                                                 const LineForm& input, const ConvShape& shape,
                                                 int line_axis);
// A depthwise convolution or a pooling, of floats.
std::unique_ptr<LayerStage> MakeWindowStage(const Layer& layer, const LineForm& input, const Window& window,
                                            int line_axis);
// As QuantizeEachRow.
std::unique_ptr<LayerStage> MakeRowCodingStage(const LineForm& input);

// The dense floats that a window gives. Lines follow one another along `line_axis`, which is 1 or 2.
LineForm FormAfter(const Window& window, int line_axis, int64_t channels);

}  // namespace runnel
