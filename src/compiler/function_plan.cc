#include "compiler/function_plan.h"

#include "compiler/pipeline.h"

namespace runnel {

std::vector<Component> PlanFunction(Graph graph, const FunctionPlanOptions& options) {
  Distribution distribution{.placer = {.devices = {options.device},
                                       .is_soft = options.is_soft,
                                       .is_lowered = true,
                                       .is_function = true,
                                       .arguments = options.arguments},
                            .partitioner = {.incarnations = options.devices, .copies_constants = true}};
  for (const auto& device : options.devices) distribution.placer.devices.push_back(device.first);
  Compiled compiled = Compile(
      std::move(graph),
      {.last = Stage::kPartition, .rewrites = options.rewrites, .distribution = std::move(distribution)});
  // A function that does nothing still has to be called somewhere.
  if (compiled.partitions.empty()) compiled.partitions.try_emplace(options.device);

  std::vector<Component::Argument> members;
  for (int index = 0; index < std::ssize(options.arguments); ++index) {
    for (int member = 0; member < std::ssize(options.arguments[index]); ++member)
      members.push_back({index, member});
  }
  std::vector<Component> components;
  for (auto& [device, partition] : compiled.partitions) {
    Component& component = components.emplace_back(Component{device, std::move(partition.graph)});
    for (const Endpoint input : partition.inputs)
      component.arguments.push_back(members[input.node->attrs.Int("index")]);
    for (const Endpoint output : partition.outputs)
      component.results.push_back(output.node->attrs.Int("index"));
  }
  return components;
}

}  // namespace runnel
