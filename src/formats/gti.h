#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensor/tensor.h"

namespace runnel {

// A GraphTransferInfo, with its tables joined by id. Every shape has four sizes.
struct Tables {
  static constexpr size_t kMostRows = 100'000;
  static constexpr int64_t kMostTensorBytes = INT32_MAX;

  // A reduction's says whether it keeps its axes.
  enum class Padding : int32_t { kNone, kValid, kSame, kKeepsAxes = kSame };
  enum class Destination : int32_t { kNop, kHexagon };

  struct Edge {
    int32_t id = 0;
    int32_t port = 0;

    friend bool operator==(Edge, Edge) = default;
    friend bool operator<(Edge a, Edge b) { return std::pair(a.id, a.port) < std::pair(b.id, b.port); }
  };

  struct Node {
    std::string name;
    int32_t id = 0;
    std::string type;
    int32_t op = 0;
    Padding padding = Padding::kNone;
    std::vector<Edge> inputs;
    std::vector<int32_t> output_bytes;
  };

  struct Constant {
    std::string name;
    int32_t id = 0;
    Shape shape;
    // It has none if the shape is all that it carries.
    Tensor value;
    // Else the value is one int32.
    bool states_dtype = true;
  };

  // TensorFlow could leave an output's shape and dtype unset.
  struct Port {
    std::string name;
    std::optional<Shape> shape;
    DType dtype = DType::kInvalid;
  };

  // In the order in which they run.
  std::vector<Node> nodes;
  std::vector<Constant> constants;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Destination destination = Destination::kNop;
};

bool IsGtiPath(std::string_view path);

// Checks what each row says of itself, and that the tables join. Throws an Error that names the file and the
// row.
Tables ReadGti(const std::string& path);
// The file appears whole or not at all.
void WriteGti(const std::string& path, const Tables& tables);

}  // namespace runnel
