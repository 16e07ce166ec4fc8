// The nodes that a debug watch adds: each writes a tensor, or figures about it, for TensorFlow's debugger.
#include <algorithm>
#include <cmath>

#include "formats/debug_dump.h"
#include "kernels/cast.h"
#include "ops/chunks.h"
#include "runtime/registry.h"
#include "runtime/variable.h"

namespace runnel {
namespace {

struct Census {
  double nans = 0;
  double below = 0;
  double negative = 0;
  double zero = 0;
  double positive = 0;
  double above = 0;
  // Of the finite elements.
  double min = INFINITY;
  double max = -INFINITY;
  double mean = NAN;
  double variance = NAN;
};

Census TakeCensus(const Tensor& tensor, double lower_bound, double upper_bound) {
  Census census;
  if (!tensor.has_value()) return census;
  double finite = 0;
  double mean = 0;
  double squares = 0;
  const auto add = [&](double x) {
    if (std::isnan(x)) {
      ++census.nans;
    } else if (x <= lower_bound) {
      ++census.below;
    } else if (x >= upper_bound) {
      ++census.above;
    } else {
      ++(x < 0 ? census.negative : x > 0 ? census.positive : census.zero);
    }
    if (!std::isfinite(x)) return;
    census.min = std::min(census.min, x);
    census.max = std::max(census.max, x);
    const double distance = x - mean;
    mean += distance / ++finite;
    squares += distance * (x - mean);
  };
  ForEachChunkAs<double>(tensor, [&](std::span<const double> chunk, int64_t /*first*/) {
    for (const double x : chunk) add(x);
  });
  if (finite > 0) {
    census.mean = mean;
    census.variance = squares / finite;
  }
  return census;
}

class Watch : public Kernel {
 public:
  explicit Watch(const KernelSetup& setup)
      : subject_{setup.device.name, setup.attrs.String("node"), static_cast<int>(setup.attrs.Int("port")),
                 setup.attrs.String("debug_op"), setup.input_types[0].dtype},
        is_ref_(setup.input_types[0].is_ref),
        lower_bound_(setup.attrs.Float("lower_bound")),
        upper_bound_(setup.attrs.Float("upper_bound")),
        mute_if_healthy_(setup.attrs.Bool("mute_if_healthy")) {
    for (const std::string& url : setup.attrs.Strings("debug_urls"))
      dumps_.emplace_back(url, setup.device.files);
  }

  void Run(KernelContext& c) const override {
    DumpedTensor dumped = subject_;
    dumped.value = is_ref_ ? CurrentValue(c) : c.input(0);
    if (subject_.debug_op != "DebugIdentity") {
      const Census census = TakeCensus(dumped.value, lower_bound_, upper_bound_);
      if (mute_if_healthy_ && census.nans + census.below + census.above == 0) return;
      dumped.value = subject_.debug_op == "DebugNanCount"
                         ? Tensor::Vector<int64_t>({static_cast<int64_t>(census.nans)})
                         : Summarize(dumped.value, census);
    }
    for (const DebugDump& dump : dumps_) dump.Write(dumped);
  }

 private:
  static Tensor CurrentValue(const KernelContext& c) {
    const auto variable = std::dynamic_pointer_cast<Variable>(c.Slot(c.handle(0))->Get());
    if (variable == nullptr) return {};
    const std::lock_guard lock(variable->mutex);
    return variable->value.has_value() ? variable->value.Clone() : Tensor();
  }

  Tensor Summarize(const Tensor& value, const Census& census) const {
    const double count =
        census.nans + census.below + census.negative + census.zero + census.positive + census.above;
    std::vector<double> summary{value.has_value() ? 1.0 : 0.0,
                                count,
                                census.nans,
                                census.below,
                                census.negative,
                                census.zero,
                                census.positive,
                                census.above,
                                census.min,
                                census.max,
                                census.mean,
                                census.variance,
                                static_cast<double>(subject_.dtype),
                                static_cast<double>(value.rank())};
    for (int axis = 0; axis < value.rank(); ++axis) summary.push_back(static_cast<double>(value.dim(axis)));
    return Tensor::Vector(summary);
  }

  DumpedTensor subject_;
  bool is_ref_;
  double lower_bound_;
  double upper_bound_;
  bool mute_if_healthy_;
  std::vector<DebugDump> dumps_;
};

}  // namespace

void AddWatchOps(OpRegistry& ops) {
  constexpr std::string_view kAttrs =
      "-> () where T: type, node: string, port: int, debug_op: string, debug_urls: list(string), "
      "lower_bound: float = -inf, upper_bound: float = inf, mute_if_healthy: bool = false";
  ops.Add<Watch>(Cat("stateful _RunnelWatch(input: T) ", kAttrs));
  ops.Add<Watch>(Cat("stateful _RunnelRefWatch(input: ref T) ", kAttrs));
}

}  // namespace runnel
