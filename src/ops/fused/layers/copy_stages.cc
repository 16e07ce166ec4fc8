#include <cstring>

#include "kernels/dnn/coded_rows.h"
#include "kernels/dnn/narrow_weights.h"
#include "ops/fused/layers/stage.h"

namespace runnel {
namespace {

constexpr double kCopiedNumberNs = 0.06;

void FillWithZeros(CodedRows to, int64_t pixels) {
  if (pixels > 0) std::memset(to.data, to.coding.zero, pixels * to.stride * to.coding.bytes());
}

class RowCodingStage : public LayerStage {
 public:
  explicit RowCodingStage(const LineForm& form) {
    input = output = form;
    output.coding = {Precision::kInt8, kMiddleCode};
    output.stride = InWholeWords(form.channels, output.coding) + int64_t{sizeof(float)};
    writes_any_coding = false;
    line_ns = static_cast<double>(form.width * (form.channels + 64)) * kCopiedNumberNs;
  }

  void Run(ChainInputs /*inputs*/, const Band& band) const override {
    QuantizeEachRow(band.from, band.lines.size() * output.width, output.channels, band.to);
  }
};

}  // namespace

CopyStage::CopyStage(const LineForm& form, std::vector<LayerChain::Piece> pieces, const Layer* layer)
    : pieces_(std::move(pieces)), layer_(layer) {
  input = output = form;
  output.stride = form.channels;
  output.coding = {};
  takes_some_channels = pieces_.empty();
  line_ns = static_cast<double>(form.width * (form.channels + 16)) * kCopiedNumberNs;
}

void CopyStage::Pad(const WindowAxis& lines, const WindowAxis& pixels, int64_t stride) {
  output.length = lines.padding + lines.input + lines.PaddingAfter();
  output.width = pixels.padding + pixels.input + pixels.PaddingAfter();
  output.stride = stride;
  margin_ = pixels.padding;
  along = {.input = input.length, .output = output.length, .padding = lines.padding};
  takes_some_channels = false;
}

void CopyStage::Run(ChainInputs inputs, const Band& band) const {
  const Interval source = Needs(band.lines);
  const int64_t lines = source.size();
  CodedRows to = band.to;
  if (along) {
    const int64_t above =
        std::clamp<int64_t>(-along->Start(band.lines.first % along->output), 0, band.lines.size());
    const bool has_gaps = output.stride > output.channels;
    FillWithZeros(to, (has_gaps ? band.lines.size() : above) * output.width);
    to = to.From(above * output.width);
    if (!has_gaps)
      FillWithZeros(to.From(lines * output.width), (band.lines.size() - above - lines) * output.width);
  }
  if (output.width == input.width)
    return Move(inputs, band.from, source.first * input.width, lines * input.width, band.channels, to);
  for (int64_t line = 0; line < lines; ++line, to = to.From(output.width)) {
    FillWithZeros(to, margin_);
    Move(inputs, band.from.From(line * input.width), (source.first + line) * input.width, input.width,
         band.channels, to.From(margin_));
    FillWithZeros(to.From(margin_ + input.width), output.width - margin_ - input.width);
  }
}

void CopyStage::Move(ChainInputs inputs, CodedRows from, int64_t pixel, int64_t count, Interval channels,
                     CodedRows to) const {
  if (count == 0) return;
  const Epilogue epilogue =
      layer_ != nullptr ? EpilogueOf(*layer_, inputs, residual, pixel, channels.first) : Epilogue();
  if (pieces_.empty()) return MoveRows(from, count, channels.size(), epilogue, to);
  int64_t channel = 0;
  for (const LayerChain::Piece& piece : pieces_) {
    MoveRows(inputs[piece.input].From(pixel, piece.first), count, piece.channels,
             epilogue.From(channel, channel), to.From(0, channel));
    channel += piece.channels;
  }
}

std::unique_ptr<LayerStage> MakeRowCodingStage(const LineForm& input) {
  return std::make_unique<RowCodingStage>(input);
}

}  // namespace runnel
