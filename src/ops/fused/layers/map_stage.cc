#include <absl/container/inlined_vector.h>

#include <optional>

#include "base/allocator.h"
#include "kernels/dnn/coded_rows.h"
#include "kernels/dnn/tiled_product.h"
#include "ops/fused/layers/stage.h"

namespace runnel {
namespace {

// A product's block goes through in one piece.
constexpr int64_t kMapBlockFloats = kMostResultBlockRows * kMaxPanelWidth;

bool AreDenseFloats(const CodedRows& rows, int64_t count, int64_t columns) {
  return rows.coding.is_float() && (count == 1 || rows.stride == columns);
}

}  // namespace

MapStage::MapStage(const LineForm& form, const RowProgram& program, std::vector<Operand> operands)
    : program_(program), operands_(std::move(operands)) {
  input = output = form;
  output.stride = form.channels;
  output.coding = {};
  takes_some_channels = program.IsElementwise();
  // An elementwise program takes longer rows in parts.
  const int64_t width = takes_some_channels ? std::min(form.channels, int64_t{2}) : form.channels;
  const int64_t rows = std::max<int64_t>(CeilDiv(kMapBlockFloats, width), 2);
  block_floats_ = (rows * width + 15) & -16;
  std::vector<Shape> shapes;
  for (const Operand& operand : operands_) {
    const bool is_main = operand.input == Layer::kNone;
    const int64_t columns = operand.has_channels ? width : 1;
    shapes.push_back(operand.is_vector ? Shape{columns}
                                       : Shape{is_main || operand.pixel_stride != 0 ? rows : 1, columns});
    stops_at_images_ |= !is_main && operand.image_stride != operand.pixel_stride * form.length * form.width;
  }
  schedule_ = program.PlanBlock(shapes);
  line_ns =
      schedule_.row_ns * static_cast<double>(form.width * form.channels) / static_cast<double>(2 * width);
}

void MapStage::Run(ChainInputs inputs, const Band& band) const {
  RunPixels(inputs, {band.lines.first * output.width, band.lines.end * output.width}, band.channels,
            band.from, band.to);
}

// The program sees only dense floats. Whatever is otherwise passes through a block of scratch space.
void MapStage::RunPixels(ChainInputs inputs, Interval pixels, Interval channels, const CodedRows& from,
                         const CodedRows& to) const {
  constexpr int64_t kMostStackFloats = 7 * kMapBlockFloats;
  const int64_t columns = channels.size();
  if (takes_some_channels && columns > kMapBlockFloats) {
    for (int64_t done = 0; done < columns; done += kMapBlockFloats) {
      const Interval part = {channels.first + done,
                             std::min(channels.end, channels.first + done + kMapBlockFloats)};
      RunPixels(inputs, pixels, part, from.From(0, done), to.From(0, done));
    }
    return;
  }
  const int64_t image_pixels = output.length * output.width;
  int64_t blocks = 2;
  for (const Operand& operand : operands_) {
    if (operand.input != Layer::kNone &&
        (operand.pixel_stride != 0 || !inputs[operand.input].coding.is_float()))
      ++blocks;
  }
  const int64_t floats = schedule_.scratch_floats + blocks * block_floats_;
  alignas(64) float on_stack[kMostStackFloats];
  std::optional<Scratch<float>> on_heap;
  float* const scratch = floats <= kMostStackFloats ? on_stack : on_heap.emplace(floats).data();
  absl::InlinedVector<float*, 32> starts(schedule_.values.size());

  const int64_t most_rows = std::max<int64_t>(kMapBlockFloats / columns, 1);
  for (int64_t pixel = pixels.first, rows = 0; pixel < pixels.end; pixel += rows) {
    const int64_t image = stops_at_images_ ? pixel / image_pixels : 0;
    const int64_t position = pixel - image * image_pixels;
    rows = std::min({most_rows, pixels.end - pixel, stops_at_images_ ? image_pixels - position : most_rows});
    float* spare = scratch + schedule_.scratch_floats;
    for (size_t index = 0; index < operands_.size(); ++index) {
      const Operand& operand = operands_[index];
      const bool is_main = operand.input == Layer::kNone;
      const CodedRows& source = is_main ? from : inputs[operand.input];
      const int64_t offset = is_main ? (pixel - pixels.first) * from.stride
                                     : image * operand.image_stride + position * operand.pixel_stride +
                                           (operand.has_channels ? channels.first : 0);
      const int64_t count = is_main || operand.pixel_stride != 0 ? rows : 1;
      const int64_t width = operand.has_channels ? columns : 1;
      starts[index] = static_cast<float*>(source.At(0, offset));
      if (AreDenseFloats(source, count, width)) continue;
      MoveRows(source.From(0, offset), count, width, {}, {spare, width});
      starts[index] = std::exchange(spare, spare + block_floats_);
    }
    const bool is_direct = AreDenseFloats(to, rows, columns);
    starts.back() = is_direct ? static_cast<float*>(to.At(pixel - pixels.first)) : spare;
    program_.RunBlock(schedule_, starts, 0, rows, scratch, columns);
    if (!is_direct) MoveRows({spare, columns}, rows, columns, {}, to.From(pixel - pixels.first));
  }
}

}  // namespace runnel
