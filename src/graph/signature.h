#pragma once

// The interface of an op or a function: its inputs, outputs and attributes, and for an op its traits and its
// shape rule. It is all that the compiler knows about an op without making a kernel.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attrs.h"
#include "graph/op_traits.h"

namespace runnel {

// One named input or output, which may stand for several tensors. Its dtype comes from exactly one of
// `type`, `type_attr` and `type_list_attr`.
struct ArgSpec {
  std::string name;
  DType type = DType::kInvalid;
  std::string type_attr;
  std::string type_list_attr;
  std::string number_attr;
  bool is_ref = false;
};

struct AttrSpec {
  std::string name;
  std::string kind;  // "int", "list(type)", ...
  std::optional<Attr> default_value;
};

// A shape rule that a formula cannot express; see shapes/rule.h.
struct ShapeContext;
using ShapeFunction = void (*)(ShapeContext& c);

// What TensorFlow calls an OpDef.
struct Signature {
  std::string name;
  std::vector<ArgSpec> inputs;
  std::vector<ArgSpec> outputs;
  std::vector<AttrSpec> attrs;
  // Stateful nodes are never folded or merged.
  bool is_stateful = false;
  OpTraits traits;
  // The shapes of the outputs follow from one of these, or are unknown.
  std::string shape_formula;
  ShapeFunction shape_function = nullptr;
};

// Reads Runnel's notation, in which names and defaults are those of TensorFlow 2.19:
//
//   [stateful] [TRAIT ...] Name(arg: TYPE, ...) -> (arg: TYPE, ...)
//       [where attr: KIND [= DEFAULT], ...] [=> FORMULA]
//
// TYPE is a dtype, an attribute of kind type or list(type), `N * TYPE` or `ref TYPE`. KIND is int, float,
// bool, string, type, shape, tensor, func or list(KIND). Defaults look like -1, 1e-4, inf, true, 'NHWC',
// int32, [1, 1], [], and for a shape `unknown` or [2, -1]. A TRAIT is a field of OpTraits. FORMULA gives the
// outputs' shapes in the notation of shapes/rule.h, and an elementwise op needs none.
Signature ParseSignature(std::string_view text);

struct PortType {
  DType dtype = DType::kInvalid;
  bool is_ref = false;
};

// How many tensors `arg` stands for on a node with these attributes, and the types of all of `args`.
int64_t ArgLength(const ArgSpec& arg, const Attrs& attrs);
std::vector<PortType> PortTypes(const std::vector<ArgSpec>& args, const Attrs& attrs);

// Adds the missing attributes that have defaults.
void FillDefaults(const Signature& signature, Attrs& attrs);
// Throws INVALID_ARGUMENT for a declared attribute that is missing or of the wrong kind.
void CheckAttrs(const Signature& signature, const Attrs& attrs);

// The ops that exist. The kernel registry is one.
class SignatureSource {
 public:
  virtual ~SignatureSource() = default;
  virtual const Signature* FindSignature(std::string_view op) const = 0;
  // An unknown op has none.
  const OpTraits& TraitsOf(std::string_view op) const;
};

}  // namespace runnel
