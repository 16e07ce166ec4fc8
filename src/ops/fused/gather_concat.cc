// Rows of several tables, gathered straight into their places side by side.

#include <cstring>

#include "base/parallel.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class GatherConcat : public Kernel {
 public:
  explicit GatherConcat(const KernelSetup& setup) : stacks_(setup.attrs.Bool("stacks")) {
    const std::vector<std::string>& names = setup.attrs.Strings("names");
    const std::vector<int64_t>& lookups = setup.attrs.Ints("lookups");
    const int64_t count = setup.attrs.Int("N");
    Require(count > 0 && std::ssize(names) == count && std::ssize(lookups) == 3 * count &&
                IsPlain(setup.output_types[0].dtype),
            "the lengths of its lists disagree, or its dtype is not plain");
    for (int64_t index = 0; index < count; ++index) {
      const int64_t* lookup = &lookups[3 * index];
      Require(lookup[0] < std::ssize(setup.input_types) - count, "piece ", index, " has no such indices");
      pieces_.push_back(
          {names[index], lookup[0] < 0 ? -1 : static_cast<int>(count + lookup[0]), lookup[1], lookup[2]});
    }
  }

  void Run(KernelContext& c) const override {
    absl::InlinedVector<Source, 32> sources;
    Shape shape;
    int64_t width = 0;
    for (const Piece& piece : pieces_) {
      Shape rows;
      const Tensor& table = c.input(static_cast<int>(sources.size()));
      InContext([&] { sources.push_back(Open(c, piece, table, rows)); }, "node '", piece.name, "'");
      if (sources.size() == 1) shape = rows;
      Require(rows == shape && (!stacks_ || table.shape().back() == c.input(0).shape().back()),
              "the dimensions of the inputs should match, but '", piece.name, "' gives ", rows, " rows of ",
              table.shape().back(), " and the first gives ", shape, " of ", c.input(0).shape().back());
      width += table.shape().back();
    }
    const int64_t rows = shape.elements();
    if (stacks_) shape.Append(std::ssize(pieces_));
    shape.Append(stacks_ ? c.input(0).shape().back() : width);
    char* const output = static_cast<char*>(c.Allocate(0, shape).mutable_raw());
    const int64_t row_bytes = width * static_cast<int64_t>(PlainSize(c.output_dtype(0)));
    ParallelFor(rows, static_cast<double>(128 * std::ssize(pieces_) + row_bytes) / 16,
                [&](int64_t begin, int64_t end) {
                  char* to = output + begin * row_bytes;
                  for (int64_t row = begin; row < end; ++row) {
                    for (const Source& source : sources) {
                      std::memcpy(to, source.table + source.RowAt(row) * source.row_bytes, source.row_bytes);
                      to += source.row_bytes;
                    }
                  }
                });
  }

 private:
  struct Piece {
    std::string name;
    // The input that holds its indices, or negative if it is used as it is.
    int indices;
    // If not negative, its indices are this column of that matrix.
    int64_t column;
    // Added to negative indices.
    int64_t wrap;
  };

  struct Source {
    int64_t RowAt(int64_t position) const {
      if (indices == nullptr) return position;
      const int64_t at = first + position * stride;
      int64_t index =
          is_narrow ? static_cast<const int32_t*>(indices)[at] : static_cast<const int64_t*>(indices)[at];
      if (index < 0) index += piece->wrap;
      if (index < 0 || index >= table_rows) [[unlikely]] {
        throw InvalidArgument("node '", piece->name, "': indices[", position, "] = ", index,
                              " is not in [0, ", table_rows, ")");
      }
      return index;
    }

    const Piece* piece;
    const char* table;
    int64_t table_rows;
    int64_t row_bytes;
    const void* indices = nullptr;
    bool is_narrow = false;
    int64_t first = 0;
    int64_t stride = 1;
  };

  static Source Open(const KernelContext& c, const Piece& piece, const Tensor& table, Shape& rows) {
    Require(piece.indices < 0 ? table.rank() > 0 : table.rank() == 2, "it cannot take rows of ", table);
    Source source{&piece, static_cast<const char*>(table.raw()), table.dim(0),
                  table.shape().back() * static_cast<int64_t>(PlainSize(table.dtype()))};
    if (piece.indices < 0) {
      rows = table.shape().Sub(0, table.rank() - 1);
      return source;
    }
    const Tensor& indices = c.input(piece.indices);
    source.is_narrow = indices.dtype() == DType::kInt32;
    source.indices = source.is_narrow ? indices.raw() : indices.data<int64_t>();
    rows = indices.shape();
    if (piece.column < 0) return source;
    Require(indices.rank() == 2 && piece.column < indices.dim(1), "slice index ", piece.column,
            " of dimension 1 out of bounds for ", indices);
    source.first = piece.column;
    source.stride = indices.dim(1);
    rows = {indices.dim(0)};
    return source;
  }

  std::vector<Piece> pieces_;
  bool stacks_;
};

}  // namespace

// `lookups` has three numbers for each piece: which indices it uses, their column and their wrap.
void AddGatherConcatOps(OpRegistry& ops) {
  ops.Add<GatherConcat>(
      "_RunnelGatherConcat(pieces: N * T, indices: Tindices) -> (output: T) where N: int, T: type, "
      "Tindices: list(type), names: list(string), lookups: list(int), stacks: bool");
}

}  // namespace runnel
