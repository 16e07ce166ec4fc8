// The nodes that a debug watch adds: each writes a tensor, or figures about it, for TensorFlow's debugger.
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "formats/debug_dump.h"
#include "formats/debug_events.h"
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
      : subject_(SubjectOf(setup)),
        is_ref_(setup.input_types[0].is_ref),
        lower_bound_(setup.attrs.Has("lower_bound") ? setup.attrs.Float("lower_bound") : -INFINITY),
        upper_bound_(setup.attrs.Has("upper_bound") ? setup.attrs.Float("upper_bound") : INFINITY),
        mute_if_healthy_(setup.attrs.Has("mute_if_healthy") && setup.attrs.Bool("mute_if_healthy")) {
    for (const std::string& url : setup.attrs.Strings("debug_urls"))
      dumps_.emplace_back(url, setup.device.files);
  }

  void Run(KernelContext& c) const override {
    DumpedTensor dumped = subject_;
    dumped.value = is_ref_ ? CurrentValue(c) : c.input(0);
    bool is_muted = false;
    if (!subject_.debug_op.starts_with("DebugIdentity")) {
      const Census census = TakeCensus(dumped.value, lower_bound_, upper_bound_);
      is_muted = mute_if_healthy_ && census.nans + census.below + census.above == 0;
      dumped.value = subject_.debug_op == "DebugNanCount"
                         ? Tensor::Vector<int64_t>({static_cast<int64_t>(census.nans)})
                         : Summarize(dumped.value, census);
    }
    if (c.num_outputs() > 0) c.SetOutput(0, dumped.value);
    if (is_muted) return;
    for (const DebugDump& dump : dumps_) dump.Write(dumped);
  }

 private:
  // Runnel's own nodes say what they watch. TensorFlow's are named for what they do, and give a tensor's
  // name.
  static DumpedTensor SubjectOf(const KernelSetup& setup) {
    const Attrs& attrs = setup.attrs;
    const DType dtype = setup.input_types[0].dtype;
    if (attrs.Has("node"))
      return {setup.device.name, attrs.String("node"), static_cast<int>(attrs.Int("port")),
              attrs.String("debug_op"), dtype};
    const std::pair<std::string, std::string> name = absl::StrSplit(attrs.String("tensor_name"), ':');
    int port = 0;
    Require(name.second.empty() || absl::SimpleAtoi(name.second, &port), "'", attrs.String("tensor_name"),
            "' is no tensor's name");
    return {attrs.String("device_name").empty() ? setup.device.name : attrs.String("device_name"), name.first,
            port, setup.op, dtype};
  }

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

// The figures that enable_check_numerics and enable_dump_debug_info keep of a tensor.
class NumericSummary : public Kernel {
 public:
  explicit NumericSummary(const KernelSetup& setup)
      : mode_(setup.attrs.Int("tensor_debug_mode")), id_(static_cast<double>(setup.attrs.Int("tensor_id"))) {
    const DType dtype = setup.output_types[0].dtype;
    Require(dtype == DType::kFloat || dtype == DType::kDouble, "output_dtype must be float or double");
    const int digits = dtype == DType::kFloat ? FLT_MANT_DIG : DBL_MANT_DIG;
    Require(mode_ == kThreeSlots || setup.attrs.Int("tensor_id") <= int64_t{1} << digits,
            "DebugNumericSummaryV2Op requires tensor_id to be less than or equal to (2^", digits, ")");
  }

  void Run(KernelContext& c) const override {
    c.SetOutput(0, CastTo(c.output_dtype(0), Tensor::Vector(Figures(c.input(0)))));
  }

 private:
  enum Mode : uint8_t { kCurt = 2, kConcise, kFull, kShape, kThreeSlots = 8 };

  std::vector<double> Figures(const Tensor& value) const {
    const auto count = static_cast<double>(value.elements());
    const auto dtype = static_cast<double>(value.dtype());
    const auto rank = static_cast<double>(value.rank());
    if (mode_ == kShape) {
      constexpr int kAxes = 6;
      std::vector<double> figures{id_, dtype, rank, count};
      for (int slot = 0, axis = std::max(value.rank() - kAxes, 0); slot < kAxes; ++slot, ++axis)
        figures.push_back(axis < value.rank() ? static_cast<double>(value.dim(axis)) : 0);
      return figures;
    }
    const Census all = TakeCensus(value, -INFINITY, INFINITY);
    if (mode_ == kCurt) return {id_, all.nans + all.below + all.above > 0 ? 1.0 : 0.0};
    if (mode_ == kConcise) return {id_, count, all.below, all.above, all.nans};
    if (mode_ == kFull)
      return {id_,       -1,       dtype,        rank,     count,       all.below,
              all.above, all.nans, all.negative, all.zero, all.positive};
    if (mode_ == kThreeSlots)
      return {all.below > 0 ? -INFINITY : 0, all.above > 0 ? INFINITY : 0, all.nans > 0 ? NAN : 0};
    throw Unimplemented("tensor_debug_mode ", mode_, " has no summary; use 2, 3, 4, 5 or 8");
  }

  int64_t mode_;
  double id_;
};

class TraceTensor : public Kernel {
 public:
  explicit TraceTensor(const KernelSetup& setup)
      : trace_{setup.attrs.String("tfdbg_context_id"), setup.attrs.String("op_name"),
               static_cast<int>(setup.attrs.Int("output_slot")),
               static_cast<int>(setup.attrs.Int("tensor_debug_mode")), setup.device.name} {
    for (const std::string& url : setup.attrs.Strings("debug_urls")) {
      runs_.push_back({DebugDump(url, setup.device.files).folder(), setup.attrs.String("tfdbg_run_id"),
                       setup.attrs.Int("circular_buffer_size")});
    }
  }

  void Run(KernelContext& c) const override {
    for (const DebugRun& run : runs_) WriteTensorTrace(run, c.device().files, trace_, c.input(0));
    c.SetOutput(0, c.TakeInput(0));
  }

 private:
  TensorTrace trace_;
  std::vector<DebugRun> runs_;
};

void CopyForDebugger(KernelContext& c) { c.SetOutput(0, c.input(0).Clone()); }

}  // namespace

void AddWatchOps(OpRegistry& ops) {
  constexpr std::string_view kDumped =
      " where T: type, device_name: string = '', tensor_name: string = '', debug_urls: list(string) = [], "
      "gated_grpc: bool = false";
  ops.Add<Watch>(Cat("stateful shares_input DebugIdentity(input: T) -> (output: T)", kDumped, " => {=a}"));
  ops.Add<Watch>(Cat("stateful shares_input DebugIdentityV3(input: T) -> (output: T)", kDumped,
                     ", io_of_node: string = '', is_input: bool = false, io_index: int = -1 => {=a}"));
  ops.Add<Watch>(Cat("stateful DebugNanCount(input: T) -> (output: int64)", kDumped, " => {1}"));
  ops.Add<Watch>(
      Cat("stateful DebugNumericSummary(input: T) -> (output: double)", kDumped,
          ", lower_bound: float = -inf, upper_bound: float = inf, mute_if_healthy: bool = false => {?}"));
  ops.Add<NumericSummary>(
      "DebugNumericSummaryV2(input: T) -> (output: output_dtype) where output_dtype: type = float, T: type, "
      "tensor_debug_mode: int = -1, tensor_id: int = -1 => {?}");
  ops.Add<TraceTensor>(
      "stateful shares_input DebugIdentityV2(input: T) -> (output: T) where T: type, tfdbg_context_id: "
      "string = '', "
      "op_name: string = '', output_slot: int = -1, tensor_debug_mode: int = -1, debug_urls: list(string) = "
      "[], "
      "circular_buffer_size: int = 1000, tfdbg_run_id: string = '' => {=a}");
  for (const std::string_view op : {"Copy", "CopyHost"}) {
    ops.Add(Cat(op,
                "(input: T) -> (output: T) where T: type, tensor_name: string = '', "
                "debug_ops_spec: list(string) = [] => {a}"),
            CopyForDebugger);
  }
  constexpr std::string_view kAttrs =
      "-> () where T: type, node: string, port: int, debug_op: string, debug_urls: list(string), "
      "lower_bound: float = -inf, upper_bound: float = inf, mute_if_healthy: bool = false";
  ops.Add<Watch>(Cat("stateful _RunnelWatch(input: T) ", kAttrs));
  ops.Add<Watch>(Cat("stateful _RunnelRefWatch(input: ref T) ", kAttrs));
}

}  // namespace runnel
