#include "cuda/tests/twin.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cuda/plan/arena.h"

namespace runnel::cuda::test {
namespace {

using Values = std::vector<double>;

double HalfValue(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double size = exponent == 31  ? (fraction != 0 ? NAN : INFINITY)
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(fraction + 1024, exponent - 25);
  return bits >= 0x8000 ? -size : size;
}

uint16_t HalfBits(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const double size = std::abs(value);
  if (!(size < 65520)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  const int exponent = size > 0 ? std::max(std::ilogb(size), -14) : -14;
  return sign | ((exponent + 14) * 1024 + static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent))));
}

double Rounded(Type type, double value) {
  int64_t room = 0;
  Set(type, &room, 0, value);
  return Get(type, &room, 0);
}

double Apply(Op op, double a, double b, double c) {
  switch (op) {
      // clang-format off
    case Op::kRoundToHalf: return Rounded(Type::kHalf, a);
    case Op::kNot: return a == 0;
    case Op::kNeg: return -a;
    case Op::kAbs: return std::abs(a);
    case Op::kRelu: return std::max(a, 0.0);
    case Op::kRelu6: return std::clamp(a, 0.0, 6.0);
    case Op::kFloor: return std::floor(a);
    case Op::kCeil: return std::ceil(a);
    case Op::kRound: return std::nearbyint(a);
    case Op::kSqrt: return std::sqrt(a);
    case Op::kRsqrt: return 1 / std::sqrt(a);
    case Op::kExp: return std::exp(a);
    case Op::kExpm1: return std::expm1(a);
    case Op::kLog: return std::log(a);
    case Op::kLog1p: return std::log1p(a);
    case Op::kTanh: return std::tanh(a);
    case Op::kErf: return std::erf(a);
    case Op::kErfc: return std::erfc(a);
    case Op::kSin: return std::sin(a);
    case Op::kCos: return std::cos(a);
    case Op::kAdd: case Op::kRowSum: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: case Op::kRowProduct: return a * b;
    case Op::kDiv: return a / b;
    case Op::kPow: return std::pow(a, b);
    case Op::kMin: case Op::kRowMin: return std::isnan(b) ? b : std::min(a, b);
    case Op::kMax: case Op::kRowMax: return std::isnan(b) ? b : std::max(a, b);
    case Op::kLess: return a < b;
    case Op::kLessEqual: return a <= b;
    case Op::kEqual: return a == b;
    case Op::kAnd: return a != 0 && b != 0;
    case Op::kOr: return a != 0 || b != 0;
    case Op::kSelect: return a != 0 ? b : c;
    default: return a;
      // clang-format on
  }
}

Dims OffsetsOf(const View& view) {
  Dims offsets{view.offset};
  for (int axis = 0; axis < view.rank(); ++axis) {
    Dims finer;
    finer.reserve(offsets.size() * view.sizes[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t index = 0; index < view.sizes[axis]; ++index)
        finer.push_back(offset + index * view.strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// Of dense [batch, rows, depth] and [batch, depth, columns].
Values Multiply(const Values& a, const Values& b, int64_t rows, int64_t depth, int64_t columns) {
  Values out(a.size() / depth * columns);
  for (int64_t row = 0; row < std::ssize(a) / depth; ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      const double* from = &b[(row / rows * depth + k) * columns];
      for (int64_t column = 0; column < columns; ++column)
        out[row * columns + column] += a[row * depth + k] * from[column];
    }
  }
  return out;
}

// Calls visit(pixel of the result, tap, pixel of the image), with -1 for one in the padding.
template <class Visit>
void Slide(const View& image, const View& out, const Window& window, const Visit& visit) {
  for (int64_t pixel = 0; pixel < out.elements() / out.sizes[3]; ++pixel) {
    for (int64_t tap = 0; tap < window.size[0] * window.size[1]; ++tap) {
      const int64_t y = pixel / out.sizes[2] % out.sizes[1] * window.stride[0] - window.padding_before[0] +
                        tap / window.size[1] * window.dilation[0];
      const int64_t x = pixel % out.sizes[2] * window.stride[1] - window.padding_before[1] +
                        tap % window.size[1] * window.dilation[1];
      const bool is_inside = y >= 0 && y < image.sizes[1] && x >= 0 && x < image.sizes[2];
      visit(pixel, tap,
            is_inside ? (pixel / out.sizes[2] / out.sizes[1] * image.sizes[1] + y) * image.sizes[2] + x : -1);
    }
  }
}

class Twin : public LoadedNet {
 public:
  explicit Twin(Net net) : net_(std::move(net)) {
    const Arena arena(net_);
    // All ones are a NaN, which shows an element that nothing wrote.
    char* const shared = blocks_.emplace_back(arena.bytes, -1).data();
    for (const Buffer& buffer : net_.buffers) {
      const int64_t offset = arena.offsets[data_.size()];
      data_.push_back(offset != Arena::kElsewhere  ? shared + offset
                      : buffer.constant != nullptr ? const_cast<void*>(buffer.constant.get())
                                                   : blocks_.emplace_back(buffer.bytes(), -1).data());
    }
  }

  std::vector<std::shared_ptr<void>> Run(std::span<const void* const> inputs,
                                         std::vector<Event>* timeline) override {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const int buffer = net_.inputs[index];
      if (inputs[index] != nullptr) std::memcpy(data_[buffer], inputs[index], net_.buffers[buffer].bytes());
    }
    for (double time = 0; const Step& step : net_.steps) {
      std::visit([&](const auto& work) { Do(work); }, step.work);
      if (timeline != nullptr) timeline->push_back({step.name, step.op, time, time + 1});
      ++time;
    }
    std::vector<std::shared_ptr<void>> outputs;
    for (const int buffer : net_.outputs) {
      const auto* first = static_cast<const char*>(data_[buffer]);
      const auto copy = std::make_shared<std::vector<char>>(first, first + net_.buffers[buffer].bytes());
      outputs.emplace_back(copy, copy->data());
    }
    return outputs;
  }

 private:
  int64_t Inside(const View& view, int64_t offset) const {
    if (offset < 0 || offset >= net_.buffers[view.buffer].elements)
      throw std::logic_error("a view leaves its buffer");
    return offset;
  }
  Values Read(const View& view, const Dims& offsets) const {
    Values values(offsets.size());
    for (size_t index = 0; index < offsets.size(); ++index)
      values[index] = Get(net_.TypeOf(view), data_[view.buffer], Inside(view, offsets[index]));
    return values;
  }
  Values Read(const View& view) const { return Read(view, OffsetsOf(view)); }
  // Backwards, so that the first point along an axis with no stride has the last word.
  void Write(const View& view, const Values& values) {
    const Dims offsets = OffsetsOf(view);
    for (size_t index = offsets.size(); index-- > 0;)
      Set(net_.TypeOf(view), data_[view.buffer], Inside(view, offsets[index]), values[index]);
  }

  void Finish(const View& out, Values values, const Epilogue& epilogue) {
    for (const std::optional<View>& addend : {epilogue.bias, epilogue.residual}) {
      if (!addend) continue;
      const Values addends = Read(addend->Broadcast(out.sizes));
      std::ranges::transform(values, addends, values.begin(), std::plus());
    }
    constexpr Op kOps[] = {Op::kCast, Op::kRelu, Op::kRelu6};
    for (double& value : values) value = Apply(kOps[static_cast<int>(epilogue.activation)], value, 0, 0);
    Write(out, values);
  }

  Values Evaluate(const Map& map, const Instruction& instruction, const std::vector<Values>& known) const {
    const auto operand = [&](size_t position, int64_t point) {
      return position < instruction.operands.size() ? known[instruction.operands[position]][point] : 0;
    };
    Values values(map.elements(), instruction.number);
    if (HasView(instruction.op)) {
      Dims offsets = OffsetsOf(instruction.view);
      for (int64_t point = 0; instruction.op == Op::kGather && point < std::ssize(offsets); ++point) {
        const auto index = static_cast<int64_t>(operand(0, point));
        if (index < 0 || index >= instruction.limit) throw Fault(Fault::Kind::kBadIndex, "a bad index");
        offsets[point] += index * instruction.pitch;
      }
      return IsRead(instruction.op) ? Read(instruction.view, offsets)
                                    : Values(offsets.begin(), offsets.end());
    }
    for (int64_t first = 0; IsReduction(instruction.op) && first < map.elements(); first += map.row_length) {
      double total = operand(0, first);
      for (int64_t point = 1; point < map.row_length; ++point)
        total = Apply(instruction.op, total, operand(0, first + point), 0);
      std::fill_n(values.begin() + first, map.row_length, total);
    }
    const bool is_pointwise = !IsReduction(instruction.op) && instruction.op != Op::kNumber;
    for (int64_t point = 0; point < std::ssize(values); ++point) {
      if (is_pointwise)
        values[point] = Apply(instruction.op, operand(0, point), operand(1, point), operand(2, point));
      values[point] = Rounded(instruction.type, values[point]);
    }
    return values;
  }

  void Do(const Map& map) {
    std::vector<Values> known;
    for (const Instruction& instruction : map.code) {
      if (instruction.op == Op::kStore) Write(instruction.view, known[instruction.operands[0]]);
      known.push_back(instruction.op == Op::kStore ? Values() : Evaluate(map, instruction, known));
    }
  }

  void Do(const Product& product) {
    if (!AsMatrix(product.a) || !AsMatrix(product.b) || !AsMatrix(product.out).value().lies_by_rows)
      throw std::logic_error("a product's view is no matrix");
    Finish(product.out,
           Multiply(Read(product.a), Read(product.b), product.a.sizes.end()[-2], product.a.sizes.back(),
                    product.b.sizes.back()),
           product.epilogue);
  }

  void Do(const Convolution& convolution) {
    if (!IsAlignedAndDense(convolution.image) || !IsAlignedAndDense(convolution.filter))
      throw std::logic_error("a convolution's view is not dense");
    const Values image = Read(convolution.image);
    const Values filter = Read(convolution.filter);
    const int64_t channels = convolution.image.sizes[3];
    const int64_t inputs = convolution.filter.sizes[2];
    const int64_t outputs = convolution.out.sizes[3];
    const int64_t group_outputs = outputs / (channels / inputs);
    Values out(convolution.out.elements());
    Slide(convolution.image, convolution.out, convolution.window,
          [&](int64_t pixel, int64_t tap, int64_t source) {
            for (int64_t channel = 0; source >= 0 && channel < channels; ++channel) {
              const int64_t first = channel / inputs * group_outputs;
              const double* weights = &filter[(tap * inputs + channel % inputs) * outputs];
              for (int64_t output = first; output < first + group_outputs; ++output)
                out[pixel * outputs + output] += image[source * channels + channel] * weights[output];
            }
          });
    Finish(convolution.out, std::move(out), convolution.epilogue);
  }

  void Do(const Pool& pool) {
    const Values image = Read(pool.image);
    const int64_t channels = pool.image.sizes[3];
    Values out(pool.out.elements(), pool.averages ? 0 : -INFINITY);
    Values counts(out.size());
    Slide(pool.image, pool.out, pool.window, [&](int64_t pixel, int64_t /*tap*/, int64_t source) {
      for (int64_t channel = 0; (source >= 0 || pool.counts_padding) && channel < channels; ++channel) {
        double& result = out[pixel * channels + channel];
        result = Apply(pool.averages ? Op::kAdd : Op::kMax, result,
                       source >= 0 ? image[source * channels + channel] : 0, 0);
        ++counts[pixel * channels + channel];
      }
    });
    if (pool.averages) std::ranges::transform(out, counts, out.begin(), std::divides());
    Write(pool.out, out);
  }

  void Do(const Attention& attention) {
    const int64_t queries = attention.query.sizes[2];
    const int64_t keys = attention.key.sizes[2];
    Values scores = Multiply(Read(attention.query), Read(attention.key.Permuted({0, 1, 3, 2})), queries,
                             attention.key.sizes[3], keys);
    for (auto row = scores.begin(); row != scores.end(); row += keys) {
      const double highest = *std::max_element(row, row + keys);
      double total = 0;
      for (double& score : std::span(row, keys))
        total += score = std::exp((score - highest) * attention.scale);
      for (double& score : std::span(row, keys)) score /= total;
    }
    Write(attention.out, Multiply(scores, Read(attention.value), queries, keys, attention.value.sizes[3]));
  }

  const Net net_;
  std::vector<std::vector<char>> blocks_;
  std::vector<void*> data_;
};

}  // namespace

double Get(Type type, const void* data, int64_t index) {
  if (type == Type::kFloat) return static_cast<const float*>(data)[index];
  if (type == Type::kHalf) return HalfValue(static_cast<const uint16_t*>(data)[index]);
  if (type == Type::kInt32) return static_cast<const int32_t*>(data)[index];
  if (type == Type::kInt64) return static_cast<double>(static_cast<const int64_t*>(data)[index]);
  return static_cast<const uint8_t*>(data)[index];
}

void Set(Type type, void* data, int64_t index, double value) {
  const auto put = [&](auto element) {
    std::memcpy(static_cast<char*>(data) + index * sizeof element, &element, sizeof element);
  };
  if (type == Type::kFloat) return put(static_cast<float>(value));
  if (type == Type::kHalf) return put(HalfBits(value));
  if (type == Type::kBool) return put(value != 0);
  const int64_t whole = std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN;
  if (type == Type::kInt64) return put(whole);
  return type == Type::kInt32 ? put(static_cast<int32_t>(whole)) : put(static_cast<uint8_t>(whole));
}

std::unique_ptr<LoadedNet> LoadTwin(Net net) { return std::make_unique<Twin>(std::move(net)); }

}  // namespace runnel::cuda::test
