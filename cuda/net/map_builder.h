#pragma once

#include "cuda/net/net.h"

namespace runnel::cuda {

// Writes a map's code. Each function returns the number of the instruction that it added. Views are broadcast
// to the map's sizes.
class MapBuilder {
 public:
  MapBuilder(const Net& net, Dims sizes, int64_t row_length = 1)
      : net_(net), map_{std::move(sizes), row_length} {}

  Type TypeOf(int value) const { return map_.code[value].type; }

  int Number(Type type, double number);
  // Of the same type as `value`.
  int NumberLike(int value, double number) { return Number(TypeOf(value), number); }
  int Position(const View& view);
  int Load(const View& view);
  int Gather(const View& view, int index, int64_t limit, int64_t pitch);
  int Cast(int value, Type type);
  int Apply(Op op, std::vector<int> operands);
  // Over a row, with the largest value taken off first.
  int Softmax(int logits);
  void Store(const View& view, int value);

  Map Finish() { return std::move(map_); }

 private:
  int Add(Instruction instruction);

  const Net& net_;
  Map map_;
};

// It converts, if one is float and the other half.
Map CopyMap(const Net& net, const View& from, const View& to);

}  // namespace runnel::cuda
