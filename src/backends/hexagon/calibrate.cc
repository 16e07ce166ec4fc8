#include "backends/hexagon/calibrate.h"

#include "backends/hexagon/destinations/host.h"

namespace runnel {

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
      for (const auto& [buffer, range] : watched[instructions])
        range->Take({static_cast<const float*>(executor.Data(buffer)), buffer.elements()});
    });
  }
  return ranges;
}

std::vector<OutputError> CompareOutputs(const CheckedTables& tables, const CheckedTables& reference,
                                        const std::vector<Sample>& samples) {
  HostPart part{Image(tables)};
  HostPart reference_part{Image(reference)};
  Cancellation never;
  std::vector<Sample> actual;
  std::vector<Sample> expected;
  for (const Sample& sample : samples) {
    actual.push_back(part.Run(sample, never));
    expected.push_back(reference_part.Run(sample, never));
  }
  return CompareOutputs(actual, expected);
}

}  // namespace runnel
