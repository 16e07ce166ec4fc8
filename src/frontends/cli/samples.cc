#include "frontends/cli/samples.h"

#include <algorithm>

#include "base/error.h"
#include "formats/npy.h"
#include "frontends/cli/arguments.h"

namespace runnel {
namespace {

// An array holds whole inputs one after another: along the input's first axis, or along a new one.
std::vector<Tensor> CutIntoInputs(const Tensor& array, const ModelPort& input) {
  const Shape shape = input.spec.shape.ToShape();
  const bool is_stacked = array.rank() == shape.rank() + 1 && array.shape().Sub(1, array.rank()) == shape;
  const bool is_joined = array.rank() == shape.rank() && array.rank() > 0 &&
                         array.shape().Sub(1, array.rank()) == shape.Sub(1, shape.rank());
  Require(array.dtype() == input.spec.dtype && (is_stacked || is_joined) && shape.elements() > 0 &&
              array.elements() >= shape.elements(),
          array, " does not hold samples of the input '", input.name, "', which is ", input.spec.dtype, shape,
          "; join or stack them along the first axis");
  std::vector<Tensor> parts;
  for (int64_t first = 0; first + shape.elements() <= array.elements(); first += shape.elements())
    parts.push_back(array.View(first, shape));
  return parts;
}

}  // namespace

std::vector<std::vector<Tensor>> ReadSamples(const std::vector<ModelPort>& inputs, std::vector<Tensor> fed,
                                             const std::vector<std::string>& assignments) {
  fed.resize(inputs.size());
  std::vector<std::vector<Tensor>> samples{fed};
  const NamedFiles given = SplitAssignments(assignments, "--calibrate", true);
  for (size_t index = 0; index < given.names.size(); ++index) {
    const std::string& name = given.names[index];
    const auto input = std::ranges::find_if(inputs, [&](const ModelPort& port) {
      return port.name == name || port.tensor == name || port.tensor == name + ":0";
    });
    Require(input != inputs.end(), "--calibrate names '", name,
            "', which is not an input; use the name that --input takes");
    const Tensor array = ReadNpy(given.files[index]);
    const std::vector<Tensor> parts =
        InContext([&] { return CutIntoInputs(array, *input); }, given.files[index]);
    Require(index == 0 || parts.size() == samples.size(), given.files[index], " holds ", parts.size(),
            " samples and ", given.files[0], " holds ", samples.size(), "; give each input as many");
    samples.resize(parts.size(), fed);
    for (size_t sample = 0; sample < parts.size(); ++sample)
      samples[sample][input - inputs.begin()] = parts[sample];
  }
  for (size_t index = 0; index < fed.size(); ++index) {
    Require(samples[0][index].has_value(), "quantising needs samples of the input '", inputs[index].name,
            "'; add --calibrate ", inputs[index].name, "=FILE.npy");
  }
  return samples;
}

}  // namespace runnel
