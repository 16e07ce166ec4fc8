#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "session/model_interface.h"

namespace runnel::serving {

inline constexpr std::string_view kDefaultSignature = "serving_default";

// A signature as requests see it. A sparse or ragged value is there as its parts.
struct ServedSignature {
  // These throw INVALID_ARGUMENT, with the names that there are.
  size_t IndexOfInput(std::string_view input) const;
  size_t IndexOfOutput(std::string_view output) const;

  // Fills in the defaults, and throws INVALID_ARGUMENT for an input that is missing or does not fit. Returns
  // false if one departs from its declared shape in a way that TensorFlow Serving's clients rely on: by the
  // size of its first axis, or by leaving out last axes of size 1.
  bool CheckInputs(std::vector<Tensor>& inputs) const;

  std::string name;
  std::string method;
  // Sorted by name.
  ModelInterface interface;
  // For each input. Most have no value.
  std::vector<Tensor> defaults;
  bool has_parts = false;
  // Why it cannot be run, if it cannot.
  Status problem;
};

struct ServedSignatures {
  // `meta_graph` is the serialised MetaGraphDef that `file` came from.
  ServedSignatures(const ModelFile& file, const std::string& meta_graph);

  // With no name it is serving_default, or else the only one. Null if there is none such.
  const ServedSignature* Find(std::string_view name) const;
  // The same, but throws an error of this code.
  const ServedSignature& Get(std::string_view name, Code if_missing) const;

  std::map<std::string, ServedSignature, std::less<>> by_name;
  // A serialised SignatureDefMap.
  std::string definitions;
};

// Zeros of the declared shape, in which an unknown size is 1. An input that has a default gets that.
std::vector<Tensor> ExampleInputs(const ServedSignature& signature);

}  // namespace runnel::serving
