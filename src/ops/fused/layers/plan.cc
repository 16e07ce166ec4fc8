#include "ops/fused/layers/plan.h"

#include <map>

#include "base/error.h"
#include "kernels/broadcast.h"
#include "kernels/dnn/narrow_weights.h"

namespace runnel {
namespace {

// The shapes around a layer.
struct Placement {
  Shape input;
  std::optional<Window> window;
  // Before and after its residual or operands are broadcast with it.
  Shape result;
  Shape output;
};

Shape WithChannels(Shape shape, int64_t channels) {
  shape.Set(shape.rank() - 1, channels);
  return shape;
}

Shape SourceShape(const LayerChain& chain, std::span<const Shape> inputs) {
  const Shape& first = inputs[chain.pieces[0].input];
  Require(first.rank() >= 2, "the input must have at least 2 axes, but its shape is ", first);
  int64_t channels = 0;
  for (const LayerChain::Piece& piece : chain.pieces) {
    const Shape& shape = inputs[piece.input];
    Require(shape.rank() > 0 && WithChannels(shape, 1) == WithChannels(first, 1) &&
                piece.first + piece.channels <= shape.back(),
            "ConcatOp : Dimensions of inputs should match but for the last, and they are ", first, " and ",
            shape);
    channels += piece.channels;
  }
  return WithChannels(first, channels);
}

Placement Place(const Layer& layer, const Shape& input, std::span<const Shape> inputs) {
  Placement place = {.input = input, .result = WithChannels(input, layer.outputs)};
  if (const std::optional<Layer::Slide>& slide = layer.slide) {
    Require(input.rank() == 3 || input.rank() == 4, "the input must be 4-dimensional, but its shape is ",
            input);
    Shape image = input;
    if (input.rank() == 3) image.Insert(1, 1);
    place.window = slide->attrs.Place(image, slide->sizes, slide->strides);
    place.result = OutputShape(*place.window, 4, layer.outputs);
    if (input.rank() == 3) place.result.Erase(1);
  }
  place.output = place.result;
  if (layer.residual != Layer::kNone) place.output = BroadcastShapes(place.result, inputs[layer.residual]);
  if (layer.program != nullptr) {
    std::vector<Shape> shapes;
    shapes.reserve(layer.operands.size());
    for (const int operand : layer.operands)
      shapes.push_back(operand == Layer::kNone ? input : inputs[operand]);
    place.output = layer.program->Plan(shapes).values.back().shape;
  }
  Require(place.output.rank() == input.rank() && place.output.back() == layer.outputs,
          "an operand broadcasts ", place.result, " to ", place.output,
          ", which the graph's shapes rule out");
  return place;
}

Coding CodingOf(const Layer& layer) { return layer.narrowing ? layer.narrowing->coding : Coding(); }

// Turns layers into stages, with a copy wherever one cannot read what the one before gives.
class Lowering {
 public:
  Lowering(const LayerChain& chain, ChainPlan& plan, int line_axis)
      : chain_(chain), plan_(plan), line_axis_(line_axis) {}

  void StartFrom(const Shape& shape) {
    form_ = FormOf(shape);
    pieces_ = chain_.pieces;
    if (pieces_.size() > 1) return;
    plan_.source = pieces_[0];
    form_.stride = plan_.input_shapes[pieces_[0].input].back();
    form_.coding = chain_.input_codings[pieces_[0].input];
    pieces_.clear();
  }

  // Returns whether it has taken the next layer too, which may be null.
  bool Add(const Layer& layer, LayerCaches& caches, const Placement& place, const Layer* next,
           const Placement* next_place) {
    if (layer.kind == Layer::Kind::kMap) {
      Grow(place);
      Gather(false);
      Push(MakeMap(layer, place.output));
      return false;
    }
    if (place.output != place.result) {
      Layer& head = plan_.split_layers.emplace_back(layer);
      head.residual = Layer::kNone;
      head.activation = {};
      Add(head, caches, {place.input, place.window, place.result, place.result}, nullptr, nullptr);
      Grow(place);
      const Layer& rest = plan_.split_layers.emplace_back(
          Layer{.outputs = layer.outputs, .residual = layer.residual, .activation = layer.activation});
      return Add(rest, caches, {place.output, {}, place.output, place.output}, nullptr, nullptr);
    }
    bool has_tail = false;
    if (layer.kind == Layer::Kind::kAffine) {
      Copy(&layer);
    } else if (layer.kind != Layer::Kind::kProduct) {
      Gather(true, layer.kind != Layer::Kind::kDepthwise);
      Push(MakeWindowStage(layer, form_, *place.window, line_axis_));
    } else if (const std::optional<ConvShape> shape = ShortcutShape(layer, place)) {
      Gather(false, true);
      if (const Coding coding = CodingOf(layer); !TryCoding(coding))
        form_.coding = Copy().output.coding = coding;
      Watch(layer);
      Push(MakeConvolutionStage(layer, caches, form_, *shape, line_axis_));
    } else {
      has_tail = next != nullptr && next->program != nullptr && next->program->IsElementwise() &&
                 next_place->output == place.output;
      const std::optional<Window> window = PrepareForProduct(layer, place.window);
      Watch(layer);
      Push(MakeProductStage(layer, caches, form_, window, line_axis_,
                            has_tail ? MakeMap(*next, place.output) : nullptr));
    }
    if (layer.residual != Layer::kNone) Last().residual = InShape(layer.residual, place.output);
    return has_tail;
  }

  void Finish() {
    if (plan_.stages.empty() || !TryCoding(chain_.output_coding)) Copy().output.coding = chain_.output_coding;
    const Segment::Stages stages = plan_.stages;
    const int threads = ThreadsToCutFor();
    for (size_t first = 0; first < stages.size(); first += plan_.parts.back().segment.stages().size()) {
      const auto next_break = breaks_.upper_bound(first);
      const size_t end = next_break != breaks_.end() ? next_break->first : stages.size();
      const Break before = breaks_.contains(first) ? breaks_[first] : Break();
      plan_.parts.push_back(
          {Segment::Leading(stages.subspan(first, end - first), threads), before.growth, before.seen});
    }
  }

 private:
  // Why a stage needs its whole input in memory.
  struct Break {
    std::optional<std::pair<Shape, Shape>> growth;
    TensorStatistics* seen = nullptr;
  };

  // Few threads do best with long segments, which keep each one's data on its own core. The cut may follow
  // the threads only if no bit follows the cut, so only if every product has rows enough to leave its sums
  // whole.
  int ThreadsToCutFor() const {
    constexpr int kUsualThreads = 4;
    constexpr int64_t kFewestRowsForWholeSums = 96;
    constexpr int64_t kDeepestWholeSum = 8192;
    const bool may_follow =
        plan_.stages.size() > 1 && std::ranges::all_of(plan_.stages, [](const auto& stage) {
          return !stage->is_product || (stage->output.pixels() >= kFewestRowsForWholeSums &&
                                        stage->weight_bytes <= kDeepestWholeSum * 4 * stage->output.channels);
        });
    for (const auto& stage : plan_.stages) stage->keeps_sums_whole = may_follow;
    return may_follow ? plan_.threads : kUsualThreads;
  }

  LayerStage& Last() const { return *plan_.stages.back(); }

  LineForm FormOf(const Shape& shape) const {
    const int rank = shape.rank();
    const int64_t width = rank == 4 && line_axis_ == 1 ? shape[2] : 1;
    return {shape[0], shape.Product(1, rank == 4 && line_axis_ == 1 ? 2 : rank - 1), width, shape.back(),
            shape.back()};
  }

  void Push(std::unique_ptr<LayerStage> stage) {
    form_ = stage->output;
    plan_.stages.push_back(std::move(stage));
    last_copy_ = nullptr;
  }

  CopyStage& Copy(const Layer* layer = nullptr) {
    auto stage = std::make_unique<CopyStage>(form_, std::exchange(pieces_, {}), layer);
    CopyStage& copy = *stage;
    Push(std::move(stage));
    if (layer == nullptr || layer->residual == Layer::kNone) last_copy_ = &copy;
    return copy;
  }

  // Makes the value one array.
  void Gather(bool as_floats, bool densely = false) {
    if (!pieces_.empty() || (as_floats && !form_.coding.is_float()) ||
        (densely && form_.stride != form_.channels))
      Copy();
  }

  // Has the last stage write in this coding, if it can.
  bool TryCoding(const Coding& coding) {
    if (form_.coding == coding) return true;
    if (plan_.stages.empty() || !Last().writes_any_coding || breaks_.contains(plan_.stages.size()))
      return false;
    form_.coding = Last().output.coding = coding;
    return true;
  }

  static std::optional<ConvShape> ShortcutShape(const Layer& layer, const Placement& place) {
    if (!place.window) return std::nullopt;
    const ConvShape shape = {*place.window, layer.inputs, layer.outputs};
    return (layer.narrowing ? layer.narrowing->is_transformed : Convolution::HasShortcut(shape))
               ? std::optional(shape)
               : std::nullopt;
  }

  // Leaves the input padded and in whole words of the product's coding, and returns the window on that.
  std::optional<Window> PrepareForProduct(const Layer& layer, std::optional<Window> window) {
    Gather(false);
    if (layer.narrowing && layer.narrowing->codes_each_row) {
      Gather(true);
      Push(MakeRowCodingStage(form_));
      return window;
    }
    const Coding coding = CodingOf(layer);
    const int64_t stride = InWholeWords(form_.channels, coding);
    const WindowAxis lines = window ? window->axes[line_axis_] : WindowAxis{form_.length, form_.length};
    const WindowAxis pixels =
        window && line_axis_ == 1 ? window->axes[2] : WindowAxis{form_.width, form_.width};
    const bool pads = lines.padding + lines.PaddingAfter() + pixels.padding + pixels.PaddingAfter() > 0 ||
                      stride > form_.channels;
    const bool is_in_place = plan_.stages.empty() && plan_.source;
    const bool is_aligned =
        !is_in_place ||
        (window ? form_.stride == stride : (form_.stride | plan_.source->first) % coding.per_word() == 0);
    if (TryCoding(coding) && !pads && is_aligned) return window;
    CopyStage& copy = last_copy_ != nullptr ? *last_copy_ : Copy();
    copy.output.coding = coding;
    if (pads) copy.Pad(lines, pixels, stride);
    form_ = copy.output;
    if (!window) return window;
    for (WindowAxis& axis : window->axes) {
      axis.input += axis.padding + axis.PaddingAfter();
      axis.padding = 0;
    }
    return window;
  }

  void Watch(const Layer& layer) {
    if (layer.seen != nullptr) breaks_[plan_.stages.size()].seen = layer.seen.get();
  }

  void Grow(const Placement& place) {
    if (place.output == place.result) return;
    Gather(true, true);
    breaks_[plan_.stages.size()].growth = {place.result, place.output};
    form_ = FormOf(place.output);
  }

  // The number by which stages know an input in this shape.
  int InShape(int input, const Shape& shape) {
    if (plan_.input_shapes[input] == shape) return input;
    plan_.widenings.push_back({input, shape});
    return static_cast<int>(plan_.input_shapes.size() + plan_.widenings.size() - 1);
  }

  MapStage::Operand OperandFor(int input, const Shape& whole) {
    if (input == Layer::kNone) return {};
    Shape shape = plan_.input_shapes[input];
    const bool is_vector = shape.rank() == 1;
    while (shape.rank() < whole.rank()) shape.Insert(0, 1);
    const int last = whole.rank() - 1;
    const int64_t channels = shape.back();
    if (shape.Product(1, last) != 1 && shape.Sub(1, last) != whole.Sub(1, last)) {
      shape = WithChannels(whole, channels);
      input = InShape(input, shape);
    }
    const bool is_whole = shape.Sub(0, last) == whole.Sub(0, last) && shape.elements() > channels;
    return {.input = input,
            .image_stride = shape[0] != 1 || is_whole ? shape.Product(1, last + 1) : 0,
            .pixel_stride = shape.Product(1, last) != 1 || is_whole ? channels : 0,
            .has_channels = channels == whole.back(),
            .is_vector = is_vector};
  }

  std::unique_ptr<MapStage> MakeMap(const Layer& layer, const Shape& shape) {
    std::vector<MapStage::Operand> operands;
    operands.reserve(layer.operands.size());
    for (const int input : layer.operands) operands.push_back(OperandFor(input, shape));
    return std::make_unique<MapStage>(FormOf(shape), *layer.program, std::move(operands));
  }

  const LayerChain& chain_;
  ChainPlan& plan_;
  const int line_axis_;
  // The value so far, and its pieces until they are gathered.
  LineForm form_;
  std::vector<LayerChain::Piece> pieces_;
  // The last stage, if it is a copy that could also pad.
  CopyStage* last_copy_ = nullptr;
  std::map<size_t, Break> breaks_;  // By stage.
};

bool IsReadOnce(const LayerChain& chain, int input) {
  auto reads = std::ranges::count(chain.pieces, input, &LayerChain::Piece::input);
  for (const Layer& layer : chain.layers)
    reads += std::ranges::count(layer.operands, input) + (layer.residual == input ? 1 : 0);
  return reads == 1;
}

}  // namespace

ChainPlan::ChainPlan(const LayerChain& chain, std::deque<LayerCaches>& caches, std::vector<Shape> shapes,
                     int thread_count)
    : input_shapes(std::move(shapes)), threads(thread_count) {
  const Shape source_shape = InContext([&] { return SourceShape(chain, input_shapes); }, chain.source_label);
  output_shape = source_shape;
  std::vector<Placement> places;
  bool has_height = false;
  for (const Layer& layer : chain.layers) {
    const auto place = [&] { return Place(layer, output_shape, input_shapes); };
    places.push_back(layer.program != nullptr ? place() : InContext(place, layer.label));
    output_shape = places.back().output;
    const std::optional<Window>& window = places.back().window;
    has_height |=
        window && (window->axes[1].input != 1 || window->axes[1].output != 1 || window->axes[1].size != 1);
  }
  if (output_shape.elements() == 0) return;

  Lowering lowering(chain, *this, has_height || chain.gives_mean ? 1 : 2);
  lowering.StartFrom(source_shape);
  for (size_t index = 0; index < places.size(); ++index) {
    const bool is_last = index + 1 == places.size();
    if (lowering.Add(chain.layers[index], caches[index], places[index],
                     is_last ? nullptr : &chain.layers[index + 1], is_last ? nullptr : &places[index + 1])) {
      ++index;
    }
  }
  lowering.Finish();
  if (const int residual = stages.back()->residual; residual != Layer::kNone && IsReadOnce(chain, residual))
    overwritten = residual;
}

}  // namespace runnel
