#pragma once

#include <span>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace runnel {

struct FeatureRequest {
  std::string key;
  DType dtype = DType::kInvalid;  // float, int64 or string.
  bool is_list = false;           // Among a tf.SequenceExample's feature lists, and not in its context.
};

// One feature across a batch of records.
struct FeatureColumn {
  static constexpr int64_t kAbsent = -1;

  // Every record's values, end to end.
  Tensor values;
  // How many of them each record has, or kAbsent. For a feature list, how many each step has.
  std::vector<int64_t> counts;
  // For a feature list: how many steps each record has, or kAbsent.
  std::vector<int64_t> steps;
  bool is_list = false;
  // For messages. They point into the caller's request and names.
  std::string_view key;
  std::span<const std::string> names;
};

// How a message names a record: by the caller's name for it, or else by its place in the batch.
std::string RecordName(std::span<const std::string> names, int64_t row);

// Reads serialised tf.Example records into a column for each request. A record that is malformed, or that
// has a feature of another dtype, is INVALID_ARGUMENT.
std::vector<FeatureColumn> ParseExamples(std::span<const std::string> records,
                                         const std::vector<FeatureRequest>& requests,
                                         std::span<const std::string> names = {});
std::vector<FeatureColumn> ParseSequenceExamples(std::span<const std::string> records,
                                                 const std::vector<FeatureRequest>& requests,
                                                 std::span<const std::string> names = {});

}  // namespace runnel
