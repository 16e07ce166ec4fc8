#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

// The `dimension_numbers` attribute of an Xla op: a message in which each field holds one axis or several.
class XlaDimensions {
 public:
  // The fields of XLA's messages. A scatter has a gather's, with its updates for the gather's result.
  enum Gather : uint8_t {
    kWindowAxes = 1,
    kCollapsedAxes,
    kIndexedAxes,
    kIndexAxis,
    kOperandBatchAxes,
    kIndexBatchAxes
  };
  enum Dot : uint8_t { kLeftSummed = 1, kRightSummed, kLeftBatch, kRightBatch };
  enum Convolution : uint8_t {
    kFilterInputs = 3,
    kFilterOutputs,
    kFilterSpace = 6,
    kInputBatch,
    kInputFeatures,
    kOutputBatch,
    kOutputFeatures,
    kInputSpace,
    kOutputSpace,
  };

  XlaDimensions() = default;
  // Bad bytes are INVALID_ARGUMENT.
  explicit XlaDimensions(std::string_view serialized);
  std::string Serialize() const;

  std::vector<int64_t> Axes(int field) const;
  int64_t Axis(int field) const;
  void Set(int field, std::vector<int64_t> axes) { fields_[field] = std::move(axes); }

  // The orders that bring a convolution's tensors to [batch, space..., features] and
  // [space..., inputs, outputs].
  std::vector<int64_t> InputOrder() const { return Joined({kInputBatch, kInputSpace, kInputFeatures}); }
  std::vector<int64_t> FilterOrder() const { return Joined({kFilterSpace, kFilterInputs, kFilterOutputs}); }
  std::vector<int64_t> OutputOrder() const { return Joined({kOutputBatch, kOutputSpace, kOutputFeatures}); }

 private:
  std::vector<int64_t> Joined(std::initializer_list<Convolution> fields) const;

  std::map<uint64_t, std::vector<int64_t>> fields_;
};

}  // namespace runnel
