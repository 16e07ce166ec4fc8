#include "ops/linalg/einsum_equation.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/loop_nest.h"

namespace runnel {

EinsumEquation::EinsumEquation(const std::string& text, int inputs) : text_(text) {
  const size_t arrow = text.find("->");
  Require(arrow != std::string::npos && arrow == text.rfind("->"), "the equation '", text,
          "' must have exactly one '->'");
  const std::string_view left = std::string_view(text).substr(0, arrow);
  const auto commas = std::count(left.begin(), left.end(), ',');
  Require(commas <= 1 && commas + 1 == inputs, "the equation '", text,
          "' must name 1 or 2 inputs, as many as the ", inputs, " given");
  inputs_.push_back(Parse(left.substr(0, left.find(','))));
  if (commas == 1) inputs_.push_back(Parse(left.substr(left.find(',') + 1)));
  output_ = Parse(std::string_view(text).substr(arrow + 2));
  for (const char label : output_.labels) {
    Require(left.find(label) != std::string::npos && label != ',', "the output label '",
            std::string(1, label), "' of '", text, "' is in no input");
  }
}

EinsumEquation::Subscript EinsumEquation::Parse(std::string_view subscript) const {
  Subscript result = {std::string(subscript), subscript.find("...")};
  if (result.has_ellipsis()) result.labels.erase(result.ellipsis, 3);
  Require(result.labels.find('.') == std::string::npos && result.labels.size() <= Shape::kMaxRank,
          "each part of the equation '", text_, "' may have one '...' and up to ", Shape::kMaxRank,
          " labels");
  return result;
}

absl::InlinedVector<int, 8> EinsumEquation::Subscript::Expand(int broadcast_rank) const {
  absl::InlinedVector<int, 8> numbers;
  for (size_t i = 0; i <= labels.size(); ++i) {
    for (int back = i == ellipsis ? broadcast_rank : 0; back > 0; --back) numbers.push_back(-back);
    if (i < labels.size()) numbers.push_back(static_cast<unsigned char>(labels[i]));
  }
  return numbers;
}

EinsumLoops EinsumEquation::Bind(std::span<const Shape* const> inputs) const {
  const auto spare_axes = [&](size_t i) {
    return inputs[i]->rank() - static_cast<int>(inputs_[i].labels.size());
  };
  int broadcast_rank = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Require(inputs_[i].has_ellipsis() ? spare_axes(i) >= 0 : spare_axes(i) == 0, "input ", i, " has shape ",
            *inputs[i], ", whose rank does not fit the equation '", text_, "'");
    broadcast_rank = std::max(broadcast_rank, spare_axes(i));
  }
  Require(broadcast_rank == 0 || output_.has_ellipsis(), "the output of '", text_, "' needs a '...' for the ",
          broadcast_rank, " axes that the inputs' '...' stands for");

  EinsumLoops loops;
  absl::InlinedVector<int, 8> labels;
  const auto axis_of = [&](int label) -> EinsumAxis& {
    const size_t index = std::find(labels.begin(), labels.end(), label) - labels.begin();
    if (index < labels.size()) return loops.axes[index];
    labels.push_back(label);
    return loops.axes.emplace_back(EinsumAxis{.size = -1});
  };
  const auto output_labels = output_.Expand(broadcast_rank);
  for (const int label : output_labels) axis_of(label);

  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto input_labels = inputs_[i].Expand(spare_axes(i));
    const Dims strides = RowMajorStrides(inputs[i]->dims());
    for (int position = 0; position < inputs[i]->rank(); ++position) {
      const int64_t size = (*inputs[i])[position];
      const bool broadcasts = input_labels[position] < 0;
      EinsumAxis& axis = axis_of(input_labels[position]);
      if (axis.size == -1 || (broadcasts && axis.size == 1)) axis.size = size;
      Require(size == axis.size || (broadcasts && size == 1), "axis ", position, " of input ", i,
              " has size ", size, ", but the equation '", text_, "' ties it to an axis of size ", axis.size);
      if (size != 1) axis.strides[i] += strides[position];
    }
  }

  for (const int label : output_labels) loops.output.Append(axis_of(label).size);
  const Dims strides = RowMajorStrides(loops.output.dims());
  for (size_t position = 0; position < output_labels.size(); ++position) {
    EinsumAxis& axis = axis_of(output_labels[position]);
    loops.is_sparse |= axis.In(EinsumAxis::kOutput);
    axis.strides[EinsumAxis::kOutput] += strides[position];
  }
  const auto is_unit = [](const EinsumAxis& axis) { return axis.size == 1; };
  loops.axes.erase(std::remove_if(loops.axes.begin(), loops.axes.end(), is_unit), loops.axes.end());
  return loops;
}

}  // namespace runnel
