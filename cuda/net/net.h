#pragma once

// What a GPU is given to run: steps that read and write views of buffers, with every size known.

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cuda/net/view.h"

namespace runnel::cuda {

enum class Type : uint8_t { kFloat, kHalf, kInt32, kInt64, kUInt8, kBool };

constexpr int64_t SizeOf(Type type) {
  return type == Type::kInt64 ? 8 : type == Type::kHalf ? 2 : type >= Type::kUInt8 ? 1 : 4;
}

// Half is only a way to store floats.
constexpr Type Widened(Type type) { return type == Type::kHalf ? Type::kFloat : type; }

// Each element is written once, before anything reads the buffer.
struct Buffer {
  int64_t bytes() const { return elements * SizeOf(type); }

  Type type = Type::kFloat;
  int64_t elements = 0;
  // The elements of a weight.
  std::shared_ptr<const void> constant;
};

// clang-format off
enum class Op : uint8_t {
  kNumber,
  kPosition,  // Where its view points, as an int64.
  kLoad,
  kGather,    // A load from `pitch` elements further on for each unit of its operand, which lies in [0, limit).
  kStore,
  kCast, kRoundToHalf, kNot, kNeg, kAbs, kRelu, kRelu6, kFloor, kCeil, kRound, kSqrt, kRsqrt, kExp, kExpm1, kLog,
  kLog1p, kTanh, kErf, kErfc, kSin, kCos,
  kAdd, kSub, kMul, kDiv, kPow, kMin, kMax, kLess, kLessEqual, kEqual, kAnd, kOr,
  kSelect,
  kRowSum, kRowProduct, kRowMin, kRowMax,
};
// clang-format on

constexpr bool HasView(Op op) { return op >= Op::kPosition && op <= Op::kStore; }
constexpr bool IsRead(Op op) { return op == Op::kLoad || op == Op::kGather; }
constexpr bool IsReduction(Op op) { return op >= Op::kRowSum; }

struct Instruction {
  Op op = Op::kNumber;
  // Of its result. It is never half.
  Type type = Type::kFloat;
  // Earlier instructions.
  std::vector<int> operands;
  // With the sizes of its map.
  View view;
  double number = 0;
  int64_t limit = 0;
  int64_t pitch = 0;
};

// Runs `code` at each point of an array. Elementwise ops, copies, gathers, reductions and normalisations are
// all maps, and so they can be fused. A store that has no stride along an axis happens where that axis
// begins.
struct Map {
  int64_t elements() const { return ProductOf(sizes); }
  bool Reduces() const;

  Dims sizes;
  // The points over which a reduction runs: the product of some last sizes.
  int64_t row_length = 1;
  std::vector<Instruction> code;
};

enum class Activation : uint8_t { kNone, kRelu, kRelu6 };

// What is done to a dense result before it is stored: activation(result + bias + residual).
struct Epilogue {
  bool empty() const { return !bias && !residual && activation == Activation::kNone; }

  // Both are aligned and dense. The bias runs along the last axis.
  std::optional<View> bias;
  std::optional<View> residual;
  Activation activation = Activation::kNone;
};

// out[..., m, n] is the sum over k of a[..., m, k] * b[..., k, n]. Each is a matrix, and `out` lies by rows.
struct Product {
  View a;
  View b;
  View out;
  Epilogue epilogue;
};

// Each pair is for the height and the width. The result's size tells how much padding follows the image.
struct Window {
  std::array<int64_t, 2> size{1, 1};
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> dilation{1, 1};
  std::array<int64_t, 2> padding_before{0, 0};
  std::array<int64_t, 2> padding_after{0, 0};
};

// Images are aligned, dense and NHWC, and so is the filter, in HWIO. With fewer inputs than the image has
// channels, it works in groups.
struct Convolution {
  View image;
  View filter;
  View out;
  Window window;
  Epilogue epilogue;
};

struct Pool {
  View image;
  View out;
  Window window;
  bool averages = false;
  // The padding holds zeros, and is not just left out.
  bool counts_padding = false;
};

// softmax(scale * query * key') * value. Each view is [batch, heads, tokens, depth]. Only planning makes it.
struct Attention {
  View query;
  View key;
  View value;
  View out;
  float scale = 1;
};

using Work = std::variant<Map, Product, Convolution, Pool, Attention>;

struct Step {
  // For timelines and messages.
  std::string name;
  std::string op;
  Work work;
};

struct Net {
  // A dense view of all of a new buffer.
  View AddBuffer(Type type, const Dims& sizes, std::shared_ptr<const void> constant = nullptr);
  Type TypeOf(const View& view) const { return buffers[view.buffer].type; }
  bool IsWhole(const View& view) const;

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  // Buffers. Steps write all of each output.
  std::vector<int> inputs;
  std::vector<int> outputs;
};

// The libraries' fast kernels, and vector loads, want data to begin at a multiple of this many elements.
inline constexpr int64_t kAlignment = 8;
inline bool IsAlignedAndDense(const View& view) { return view.offset % kAlignment == 0 && view.IsDense(); }

// How BLAS sees the last two axes of a view.
struct Matrix {
  bool lies_by_rows = true;
  int64_t pitch = 0;
};
// Nothing if neither its rows nor its columns are dense.
std::optional<Matrix> AsMatrix(const View& view);

void ForEachView(Work& work, const std::function<void(View& view, bool is_written)>& visit);
// Buffers, each once.
std::vector<int> ReadsOf(const Work& work);
std::vector<int> WritesOf(const Work& work);

}  // namespace runnel::cuda
