#include "backends/hexagon/calibrate.h"

#include <algorithm>
#include <cmath>

#include "backends/hexagon/destinations/host.h"

namespace runnel {
namespace {

class Tally {
 public:
  void Add(const Tensor& actual, const Tensor& expected) {
    if (expected.dtype() != DType::kFloat) return AddExact(actual, expected);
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
    const int64_t length = expected.dim(3);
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
    const size_t size = PlainSize(expected.dtype());
    for (size_t at = 0; at < expected.byte_size(); at += size)
      Count(std::memcmp(static_cast<const char*>(actual.raw()) + at,
                        static_cast<const char*>(expected.raw()) + at, size) == 0);
  }

  void Count(bool agrees) {
    ++cases_;
    agreements_ += agrees ? 1 : 0;
  }

  OutputError result_;
  double error_squares_ = 0;
  double squares_ = 0;
  int64_t cases_ = 0;
  int64_t agreements_ = 0;
};

}  // namespace

std::map<Tables::Edge, ValueRange> Calibrate(const CheckedTables& tables,
                                             const std::vector<Sample>& samples) {
  HostPart part{Image(tables)};
  std::map<Tables::Edge, ValueRange> ranges;
  std::vector<std::vector<std::pair<device::Buffer, ValueRange*>>> watched(
      part.image().header().instruction_count + 1);
  for (size_t index = 0; index < tables.resolutions.size(); ++index) {
    const std::vector<TableValue>& outputs = tables.resolutions[index].outputs;
    for (int32_t port = 0; port < std::ssize(outputs); ++port) {
      const auto found = part.image().sightings.find({tables.tables.nodes[index].id, port});
      if (outputs[port].dtype != DType::kFloat || found == part.image().sightings.end()) continue;
      watched[found->second.instructions].emplace_back(found->second.buffer, &ranges[found->first]);
    }
  }
  for (const Sample& sample : samples) {
    part.RunAndLook(sample, [&](const device::Executor& executor, uint32_t instructions) {
      for (const auto& [buffer, range] : watched[instructions]) {
        for (const float value :
             std::span(static_cast<const float*>(executor.Data(buffer)), buffer.elements())) {
          if (std::isfinite(value)) *range = {std::min(range->min, value), std::max(range->max, value)};
        }
      }
    });
  }
  return ranges;
}

std::vector<OutputError> CompareOutputs(const CheckedTables& tables, const CheckedTables& reference,
                                        const std::vector<Sample>& samples) {
  HostPart part{Image(tables)};
  HostPart reference_part{Image(reference)};
  Cancellation never;
  std::vector<Tally> tallies(reference.tables.outputs.size());
  for (const Sample& sample : samples) {
    const std::vector<Tensor> actual = part.Run(sample, never);
    const std::vector<Tensor> expected = reference_part.Run(sample, never);
    for (size_t index = 0; index < tallies.size(); ++index)
      tallies[index].Add(actual[index], expected[index]);
  }
  std::vector<OutputError> errors(tallies.size());
  std::ranges::transform(tallies, errors.begin(), &Tally::Result);
  return errors;
}

}  // namespace runnel
