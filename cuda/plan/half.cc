#include <algorithm>

#include "cuda/net/map_builder.h"
#include "cuda/plan/passes.h"

namespace runnel::cuda {

// A map converts as it loads and stores, so most buffers only change their type. Those that the caller sees
// get a half twin, and a copy.
void UseHalf(Net& net) {
  const Traffic traffic(net);
  std::vector<int> twins(net.buffers.size(), -1);
  std::vector<Step> first;
  std::vector<Step> last;
  const auto is_output = [&](int buffer) { return std::ranges::count(net.outputs, buffer) > 0; };
  for (Step& step : net.steps) {
    if (std::holds_alternative<Map>(step.work)) continue;
    ForEachView(step.work, [&](const View& view, bool /*is_written*/) {
      if (net.TypeOf(view) != Type::kFloat || twins[view.buffer] >= 0) return;
      const bool is_given = traffic.writers[view.buffer].empty();
      if (!is_given && !is_output(view.buffer)) {
        net.buffers[view.buffer].type = Type::kHalf;
        return;
      }
      const View whole = View::Dense(view.buffer, {net.buffers[view.buffer].elements});
      const View twin = net.AddBuffer(Type::kHalf, whole.sizes);
      twins[view.buffer] = twin.buffer;
      if (is_given) first.push_back({step.name, "Cast", CopyMap(net, whole, twin)});
      if (!is_given) last.push_back({step.name, "Cast", CopyMap(net, twin, whole)});
    });
  }
  for (Step& step : net.steps) {
    const bool is_map = std::holds_alternative<Map>(step.work);
    ForEachView(step.work, [&](View& view, bool /*is_written*/) {
      if (twins[view.buffer] >= 0 && (!is_map || is_output(view.buffer))) view.buffer = twins[view.buffer];
    });
  }
  net.steps.insert(net.steps.begin(), first.begin(), first.end());
  net.steps.insert(net.steps.end(), last.begin(), last.end());
}

}  // namespace runnel::cuda
