#include <algorithm>
#include <numeric>

#include "base/memory_limit.h"
#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "ops/array/slice.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

bool StartsCharacter(char byte) { return (byte & 0xc0) != 0x80; }

// Drops up to `count` UTF-8 characters from the front.
std::string_view SkipCharacters(std::string_view text, int64_t count) {
  auto at = text.begin();
  for (; count > 0 && at != text.end(); --count) at = std::find_if(at + 1, text.end(), StartsCharacter);
  return {at, text.end()};
}

class Substr : public Kernel {
 public:
  explicit Substr(const KernelSetup& setup) : utf8_(setup.attrs.Choice("unit", {"BYTE", "UTF8_CHAR"}) == 1) {}

  void Run(KernelContext& c) const override {
    Require(c.input(1).shape() == c.input(2).shape(), "pos and len should have the same shape, not ",
            c.input(1).shape(), " and ", c.input(2).shape());
    const Shape shape = BroadcastShapes(c.input(0).shape(), c.input(1).shape());
    // Numbers stand in for the strings, of which only the pieces are then copied.
    Tensor numbers(DType::kInt64, c.input(0).shape());
    std::iota(numbers.mutable_data<int64_t>(), numbers.mutable_data<int64_t>() + numbers.elements(),
              int64_t{0});
    const Tensor sources = Broadcasted(numbers, shape);
    const Tensor positions = Broadcasted(CastTo(DType::kInt64, c.input(1)), shape);
    const Tensor lengths = Broadcasted(CastTo(DType::kInt64, c.input(2)), shape);
    std::string* out = c.Allocate(0, shape).mutable_data<std::string>();
    MemoryCharge charge;
    for (int64_t i = 0; i < shape.elements(); ++i) {
      const std::string_view piece = Cut(c.input(0).data<std::string>()[sources.data<int64_t>()[i]],
                                         positions.data<int64_t>()[i], lengths.data<int64_t>()[i]);
      charge.AddText(piece.size());
      out[i] = piece;
    }
  }

 private:
  std::string_view Cut(std::string_view text, int64_t position, int64_t length) const {
    const int64_t size = utf8_ ? std::count_if(text.begin(), text.end(), StartsCharacter) : std::ssize(text);
    Require(position >= -size && position <= size, "pos ", position, " out of range for string of length ",
            size);
    if (position < 0) position += size;
    // As in TensorFlow, a negative length takes all remaining bytes, but no characters.
    if (!utf8_) return text.substr(position, length);
    text = SkipCharacters(text, position);
    return text.substr(0, text.size() - SkipCharacters(text, length).size());
  }

  bool utf8_;
};

}  // namespace

void AddSubstringOps(OpRegistry& ops) {
  ops.Add<Substr>(
      "Substr(input: string, pos: T, len: T) -> (output: string) where T: type, unit: string = 'BYTE' "
      "=> {a|b}");
}

}  // namespace runnel
