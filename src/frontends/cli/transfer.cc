#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>

#include <algorithm>

#include "backends/hexagon/quantize.h"
#include "base/files.h"
#include "formats/npy.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/samples.h"
#include "frontends/cli/tables.h"
#include "session/standalone_graph.h"
#include "session/threads.h"
#include "session/transfer_model.h"

namespace runnel {
namespace {

PartialShape ParseSizes(const std::string& text) {
  std::vector<int64_t> sizes;
  for (const absl::string_view size : absl::StrSplit(text, absl::ByAnyChar(",x"))) {
    Require(absl::SimpleAtoi(size, &sizes.emplace_back()) && sizes.back() >= 0, "'", text,
            "' is not a list of sizes; write --shape NAME=1,224,224,3");
  }
  return PartialShape(Shape(sizes));
}

// The inputs of --input come first, and `arrays` gets their values. Then come those of --shape, and then the
// placeholders that neither names.
ModelInterface ChooseInputs(const ModelFile& file, const ModelArguments& arguments,
                            const TransferArguments& transfer, Sample& arrays) {
  const NamedFiles fed = SplitAssignments(arguments.inputs, "--input", true);
  const NamedFiles sized = SplitAssignments(transfer.shapes, "--shape", true);
  std::vector<std::string> names = fed.names;
  names.insert(names.end(), sized.names.begin(), sized.names.end());
  ModelInterface interface = InContext(
      [&] {
        return ChooseInterface(file, arguments.signature, names,
                               SplitAssignments(arguments.outputs, "--output", false).names);
      },
      arguments.model);
  for (size_t index = 0; index < fed.names.size(); ++index) {
    ModelPort& port = interface.inputs[index];
    const Tensor& value = arrays.emplace_back(ReadNpy(fed.files[index]));
    if (port.spec.dtype == DType::kInvalid) port.spec.dtype = value.dtype();
    InContext([&] { CheckInput(port, value); }, fed.files[index]);
    port.spec.shape = PartialShape(value.shape());
  }
  for (size_t index = 0; index < sized.names.size(); ++index) {
    ModelPort& port = interface.inputs[fed.names.size() + index];
    const PartialShape shape = ParseSizes(sized.files[index]);
    Require(port.spec.shape.Admits(shape.ToShape()), "input '", port.name, "' must have shape ",
            port.spec.shape, ", which ", shape, " does not fit; change --shape");
    port.spec.shape = shape;
  }
  InContext([&] { AddPlaceholders(file, interface); }, arguments.model);
  return interface;
}

void PrintErrors(const Tables& tables, const std::vector<OutputError>& errors, size_t samples) {
  fmt::print("\nError against float, on the calibration samples ({})\n", samples);
  for (size_t index = 0; index < errors.size(); ++index)
    fmt::print("  {}: {}\n", tables.outputs[index].name, ToString(errors[index]));
}

}  // namespace

void Transfer(const ModelArguments& arguments, const TransferArguments& transfer) {
  Require(transfer.save.empty() || IsGtiPath(transfer.save),
          "Runnel knows tables by their ending; add .gti to '", transfer.save, "'");
  const SessionConfig config = ReadSessionConfig(arguments.config);
  ConfigureThreads(config);
  const ModelFile file = ReadModelFile(arguments.model, arguments.tags);
  Sample arrays;
  const ModelInterface interface = ChooseInputs(file, arguments, transfer, arrays);
  const auto in_model = [&](const auto& body) { return InContext(body, arguments.model); };
  CheckedTables checked = in_model(
      [&] { return CheckedTables(TransferModel(file, interface, arguments.checkpoint, config.rewrites)); });
  checked.tables.destination =
      transfer.destination == "hexagon" ? Tables::Destination::kHexagon : Tables::Destination::kNop;

  std::vector<Sample> samples;
  std::vector<OutputError> errors;
  if (transfer.quantizes) {
    samples = ReadSamples(interface.inputs, arrays, arguments.calibration);
    in_model([&] {
      CheckedTables quantized(Quantize(checked, samples));
      errors = CompareOutputs(quantized, checked, samples);
      checked = std::move(quantized);
    });
  }
  const Image image = in_model([&] { return Image(checked); });
  if (!transfer.save.empty()) WriteGti(transfer.save, checked.tables);
  if (!transfer.image.empty())
    WriteFileAtomically(transfer.image,
                        {reinterpret_cast<const char*>(image.bytes->data()), image.bytes->size()});
  PrintTables(checked, image);
  if (transfer.quantizes) PrintErrors(checked.tables, errors, samples.size());
}

}  // namespace runnel
