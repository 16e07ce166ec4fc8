#include "kernels/quantize.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "base/parallel.h"

namespace runnel {
namespace {

class ErrorTally {
 public:
  void Add(const Tensor& actual, const Tensor& expected) {
    result_.is_float = expected.dtype() == DType::kFloat;
    // A model may give as many results as it finds things.
    if (actual.shape() != expected.shape()) return Count(false, std::max<int64_t>(expected.elements(), 1));
    if (!result_.is_float) return AddExact(actual, expected);
    const float* got = actual.data<float>();
    const float* wanted = expected.data<float>();
    for (int64_t i = 0; i < expected.elements(); ++i) {
      if (!std::isfinite(wanted[i])) continue;
      const double error = std::abs(static_cast<double>(got[i]) - wanted[i]);
      result_.largest = std::max(result_.largest, error);
      result_.largest_value = std::max<double>(result_.largest_value, std::abs(wanted[i]));
      error_squares_ += error * error;
      squares_ += static_cast<double>(wanted[i]) * wanted[i];
    }
    const int64_t length = expected.rank() > 0 ? expected.shape().back() : 1;
    const auto best = [&](const float* row) { return std::max_element(row, row + length) - row; };
    for (int64_t first = 0; length > 1 && first < expected.elements(); first += length)
      Count(best(got + first) == best(wanted + first));
  }

  OutputError Result() const {
    OutputError result = result_;
    result.relative = error_squares_ == 0 ? 0 : std::sqrt(error_squares_ / squares_);
    if (cases_ > 0) result.agreement = static_cast<double>(agreements_) / static_cast<double>(cases_);
    return result;
  }

 private:
  void AddExact(const Tensor& actual, const Tensor& expected) {
    if (expected.dtype() == DType::kString) {
      for (int64_t i = 0; i < expected.elements(); ++i)
        Count(actual.data<std::string>()[i] == expected.data<std::string>()[i]);
    }
    if (!IsPlain(expected.dtype())) return;
    const size_t size = PlainSize(expected.dtype());
    for (size_t at = 0; at < expected.byte_size(); at += size) {
      Count(std::memcmp(static_cast<const char*>(actual.raw()) + at,
                        static_cast<const char*>(expected.raw()) + at, size) == 0);
    }
  }

  void Count(bool agrees, int64_t cases = 1) {
    cases_ += cases;
    agreements_ += agrees ? cases : 0;
  }

  OutputError result_;
  double error_squares_ = 0;
  double squares_ = 0;
  int64_t cases_ = 0;
  int64_t agreements_ = 0;
};

}  // namespace

void ValueRange::Take(std::span<const float> values) {
  for (const float value : values) {
    if (!std::isfinite(value)) continue;
    min = std::min(min, value);
    max = std::max(max, value);
  }
}

ChannelCodes QuantizeChannels(const Tensor& weights, int64_t channels) {
  const int64_t rows = weights.elements() / channels;
  const float* const values = weights.data<float>();
  ChannelCodes result{Tensor(DType::kInt8, weights.shape()), Tensor::Zeros(DType::kFloat, {channels})};
  float* const largest = result.scales.mutable_data<float>();
  for (const float* row = values; row < values + weights.elements(); row += channels) {
    for (int64_t i = 0; i < channels; ++i) largest[i] = std::max(largest[i], std::abs(row[i]));
  }
  auto* const codes = result.codes.mutable_data<int8_t>();
  ParallelFor(rows, 2 * static_cast<double>(channels), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 0, at = row * channels; i < channels; ++i, ++at)
        codes[at] =
            static_cast<int8_t>(values[at] == 0 ? 0 : std::lround(values[at] / largest[i] * kWeightReach));
    }
  });
  return result;
}

std::string ToString(const OutputError& error) {
  if (!error.is_float)
    return absl::StrFormat("%.1f%% of elements are equal", 100 * error.agreement.value_or(1));
  std::string text = absl::StrFormat("%.2f%% RMS, at most %.3g where values reach %.3g", 100 * error.relative,
                                     error.largest, error.largest_value);
  if (error.agreement)
    absl::StrAppendFormat(&text, "; %.1f%% of rows have the same top element", 100 * *error.agreement);
  return text;
}

std::vector<OutputError> CompareOutputs(std::span<const std::vector<Tensor>> actual,
                                        std::span<const std::vector<Tensor>> expected) {
  std::vector<OutputError> errors;
  for (size_t output = 0; output < expected[0].size(); ++output) {
    ErrorTally tally;
    for (size_t sample = 0; sample < expected.size(); ++sample)
      tally.Add(actual[sample][output], expected[sample][output]);
    errors.push_back(tally.Result());
  }
  return errors;
}

}  // namespace runnel
