#include "kernels/dnn/image_patches.h"
#include "kernels/dnn/narrow_weights.h"
#include "kernels/dnn/tiled_product.h"
#include "kernels/dnn/winograd.h"
#include "ops/fused/layers/stage.h"

namespace runnel {
namespace {

class ProductStage : public LayerStage {
 public:
  ProductStage(const Layer& layer, LayerCaches& caches, const LineForm& form,
               const std::optional<Window>& window, int line_axis, std::unique_ptr<MapStage> tail)
      : layer_(layer), tail_(std::move(tail)) {
    input = form;
    output = window ? FormAfter(*window, line_axis, layer.outputs)
                    : LineForm{form.batch, form.length, form.width, layer.outputs, layer.outputs};
    const int64_t words = InWholeWords(layer.inputs, form.coding) / form.coding.per_word();
    if (window) {
      along = window->axes[line_axis];
      shape_ = patches_.emplace(ConvShape{*window, words, layer.outputs}).TimesFilter();
    } else {
      shape_ = {output.pixels(), words, layer.outputs, {0, 1}};
    }
    if (const std::optional<Layer::Narrowing>& narrowing = layer.narrowing) {
      panels_ = narrowing->panels;
      shape_.arithmetic.precision = narrowing->coding.precision;
      if (narrowing->starts.has_value()) shape_.arithmetic.starts = narrowing->starts.data<int32_t>();
      codes_each_row_ = narrowing->codes_each_row;
    } else {
      shape_.b = MatrixStrides::Dense(shape_.k, shape_.n, layer.is_transposed);
      panels_ = layer.is_packed ? layer.weights : caches.panels.Get(layer.weights, {}, [&] {
        return PackPanels(shape_, layer.weights.data<float>());
      });
    }
    is_product = takes_some_channels = true;
    weight_bytes = static_cast<int64_t>(panels_.byte_size());
    line_ns =
        static_cast<double>(output.width * NativePanelFormat().Padded(shape_.n) * (shape_.k + 6)) / 120 +
        (tail_ != nullptr ? tail_->line_ns : 0);
  }

  void Run(ChainInputs inputs, const Band& band) const override {
    Multiply(inputs, band, [&](const MatMulShape& shape, const Epilogue& epilogue, const ResultPlace& place) {
      MultiplyColumns(shape, band.from.floats(), {panels_.data<float>(), true}, band.channels.first,
                      band.channels.end, epilogue, place);
    });
  }

  void RunWhole(ChainInputs inputs, CodedRows from, CodedRows to) const override {
    Multiply(inputs, {{0, output.lines()}, {0, output.channels}, from, to},
             [&](const MatMulShape& shape, const Epilogue& epilogue, const ResultPlace& place) {
               MultiplyInTiles(shape, from.floats(), {panels_.data<float>(), true}, epilogue, place);
             });
  }

 private:
  // The input is padded, so the patches of any band lie as those of the first do.
  template <class Product>
  void Multiply(ChainInputs inputs, const Band& band, const Product& product) const {
    const int64_t pixel = band.lines.first * output.width;
    MatMulShape shape = shape_;
    shape.keeps_sums_whole = keeps_sums_whole;
    shape.m = band.lines.size() * output.width;
    shape.a.row = band.from.stride / band.from.coding.per_word();
    if (codes_each_row_) {
      shape.arithmetic.row_scales = band.from.floats() + shape.a.row - 1;
      shape.arithmetic.row_scale_stride = shape.a.row;
    }
    Epilogue epilogue = EpilogueOf(layer_, inputs, residual, pixel, band.channels.first);
    if (tail_ == nullptr) {
      shape.c_row_stride = band.to.stride;
      epilogue.result_coding = band.to.coding;
      return product(shape, epilogue, ResultPlace{band.to.data, band.is_to_scratch});
    }
    shape.c_row_stride = output.channels;
    const auto finish = [&](const ResultBlock& block) {
      const int64_t channel = band.channels.first + block.column;
      tail_->RunPixels(inputs, {pixel + block.row, pixel + block.row + block.rows},
                       {channel, channel + block.columns}, {block.values, block.columns},
                       band.to.From(block.row, block.column));
    };
    const BlockSink sink = finish;
    product(shape, epilogue, ResultPlace{nullptr, band.is_to_scratch, &sink, band.to});
  }

  const Layer& layer_;
  const std::unique_ptr<const MapStage> tail_;
  std::optional<PatchMatrix> patches_;
  MatMulShape shape_;
  Tensor panels_;
  bool codes_each_row_ = false;
};

class ConvolutionStage : public LayerStage {
 public:
  ConvolutionStage(const Layer& layer, const Convolution& convolution, const LineForm& form,
                   const ConvShape& shape, int line_axis)
      : layer_(layer), convolution_(convolution), shape_(shape) {
    input = form;
    output = FormAfter(shape.window, line_axis, layer.outputs);
    is_product = runs_only_whole = true;
    writes_any_coding = layer.narrowing.has_value();
  }

  void Run(ChainInputs inputs, const Band& band) const override {
    Epilogue epilogue = EpilogueOf(layer_, inputs, residual, 0, 0);
    epilogue.result_coding = band.to.coding;
    if (layer_.narrowing)
      return ConvolveBFloat16ByWinograd(shape_, band.from.data, layer_.narrowing->panels, epilogue,
                                        band.to.data);
    const Shape image = {shape_.window.batch * shape_.window.InputPixels(), layer_.inputs};
    Tensor result = Tensor::Adopt(DType::kFloat, {output.pixels(), layer_.outputs}, band.to.data, nullptr);
    convolution_.Forward(shape_, Tensor::Borrow(DType::kFloat, image, band.from.data, nullptr),
                         layer_.weights, epilogue, result);
  }

 private:
  const Layer& layer_;
  const Convolution& convolution_;
  const ConvShape shape_;
};

}  // namespace

std::unique_ptr<LayerStage> MakeProductStage(const Layer& layer, LayerCaches& caches, const LineForm& input,
                                             const std::optional<Window>& window, int line_axis,
                                             std::unique_ptr<MapStage> tail) {
  return std::make_unique<ProductStage>(layer, caches, input, window, line_axis, std::move(tail));
}

std::unique_ptr<LayerStage> MakeConvolutionStage(const Layer& layer, const LayerCaches& caches,
                                                 const LineForm& input, const ConvShape& shape,
                                                 int line_axis) {
  return std::make_unique<ConvolutionStage>(layer, caches.convolution, input, shape, line_axis);
}

}  // namespace runnel
