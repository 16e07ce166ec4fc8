#include "backends/hexagon/destinations/table_destination.h"

#include "backends/hexagon/destinations/hexagon.h"
#include "backends/hexagon/destinations/host.h"

namespace runnel {
namespace {

class DryRun : public OffloadedPart {
 public:
  explicit DryRun(const Image& image) : inputs_(image.inputs), outputs_(image.outputs) {}

  std::vector<Tensor> Run(std::span<const Tensor> inputs, Cancellation& /*cancellation*/) override {
    CheckTableInputs(inputs_, inputs);
    std::vector<Tensor> zeros;
    zeros.reserve(outputs_.size());
    for (const Tables::Port& output : outputs_) zeros.push_back(Tensor::Zeros(output.dtype, *output.shape));
    return zeros;
  }

 private:
  std::vector<Tables::Port> inputs_;
  std::vector<Tables::Port> outputs_;
};

template <class Part>
class ImageDestination : public TableDestination {
 public:
  explicit ImageDestination(std::string_view device_type) : device_type_(device_type) {}

  std::string_view device_type() const override { return device_type_; }
  std::shared_ptr<OffloadedPart> Load(const CheckedTables& tables) const override {
    return std::make_shared<Part>(Image(tables));
  }

 private:
  std::string_view device_type_;
};

}  // namespace

std::shared_ptr<TableDestination> OpenTableDestination(std::string_view name) {
  if (name == "nop") return std::make_shared<ImageDestination<DryRun>>("NOP");
  if (name == "cpu") return std::make_shared<ImageDestination<HostPart>>("HOST_EXECUTOR");
  Require(name == "hexagon", "there is no device '", name, "'; choose cpu, hexagon or nop");
  HexagonPart::RequireTools();
  return std::make_shared<ImageDestination<HexagonPart>>("HEXAGON");
}

std::shared_ptr<const Destination> OpenDestination(const SessionConfig& config) {
  if (!config.uses_hexagon) return nullptr;
  const std::shared_ptr<Destination> destination = OpenTableDestination("hexagon");
  destination->logs_placement = config.log_device_placement;
  return destination;
}

}  // namespace runnel
