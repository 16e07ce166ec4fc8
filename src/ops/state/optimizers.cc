// The Apply* ops, each for ref and resource variables, and most also for sparse gradients.
#include "kernels/optimizers.h"

#include <absl/strings/str_split.h>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "kernels/prefetch.h"
#include "ops/arguments.h"
#include "ops/state/locked_variables.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

enum Forms : uint8_t { kRef = 1, kSparse = 2 };

struct Description {
  Optimizer optimizer;
  std::string_view name;
  std::string_view slots;
  // The inputs that follow the slots. A sparse form has `indices` after the gradient.
  std::string_view arguments;
  int forms;
  std::string_view flag;
};

constexpr int kAll = kRef | kSparse;
constexpr std::string_view kNesterov = "use_nesterov: bool = false";
constexpr std::string_view kUpdateSlots = "update_slots: bool = true";
constexpr std::string_view kMultiply = "multiply_linear_by_lr: bool = false";
constexpr std::string_view kAdamArguments = "beta1_power beta2_power lr beta1 beta2 epsilon grad";

// clang-format off
constexpr Description kOptimizers[] = {
    {Optimizer::kGradientDescent, "GradientDescent", "var", "alpha delta", kRef},
    {Optimizer::kProximalGradientDescent, "ProximalGradientDescent", "var", "alpha l1 l2 delta", kAll},
    {Optimizer::kMomentum, "Momentum", "var accum", "lr grad momentum", kAll, kNesterov},
    {Optimizer::kKerasMomentum, "KerasMomentum", "var accum", "lr grad momentum", kSparse, kNesterov},
    {Optimizer::kAdagrad, "Adagrad", "var accum", "lr grad", kAll, kUpdateSlots},
    {Optimizer::kAdagradV2, "AdagradV2", "var accum", "lr epsilon grad", kAll, kUpdateSlots},
    {Optimizer::kProximalAdagrad, "ProximalAdagrad", "var accum", "lr l1 l2 grad", kAll},
    {Optimizer::kAdagradDA, "AdagradDA", "var gradient_accumulator gradient_squared_accumulator",
     "grad lr l1 l2 global_step", kAll},
    {Optimizer::kAdadelta, "Adadelta", "var accum accum_update", "lr rho epsilon grad", kAll},
    {Optimizer::kFtrl, "Ftrl", "var accum linear", "grad lr l1 l2 lr_power", kAll, kMultiply},
    {Optimizer::kFtrlV2, "FtrlV2", "var accum linear", "grad lr l1 l2 l2_shrinkage lr_power", kAll, kMultiply},
    {Optimizer::kRMSProp, "RMSProp", "var ms mom", "lr rho momentum epsilon grad", kAll},
    {Optimizer::kCenteredRMSProp, "CenteredRMSProp", "var mg ms mom", "lr rho momentum epsilon grad", kAll},
    {Optimizer::kAdam, "Adam", "var m v", kAdamArguments, kRef, kNesterov},
    {Optimizer::kAdamWithAmsgrad, "AdamWithAmsgrad", "var m v vhat", kAdamArguments, 0},
    {Optimizer::kAdaMax, "AdaMax", "var m v", "beta1_power lr beta1 beta2 epsilon grad", kRef},
    {Optimizer::kAddSign, "AddSign", "var m", "lr alpha sign_decay beta grad", kRef},
    {Optimizer::kPowerSign, "PowerSign", "var m", "lr logbase sign_decay beta grad", kRef},
};
// clang-format on

constexpr double kNsPerSlotElement = 0.3;

std::vector<std::string> Words(std::string_view text) { return absl::StrSplit(ToAbsl(text), ' '); }
bool IsGradient(std::string_view argument) { return argument == "grad" || argument == "delta"; }

const Description& Describe(std::string_view op) {
  for (const Description& description : kOptimizers) {
    if (op.ends_with(Cat("Apply", description.name))) return description;
  }
  throw Internal(op, " is no optimiser");
}

class Apply : public Kernel {
 public:
  explicit Apply(const KernelSetup& setup)
      : dtype_(setup.attrs.Type("T")),
        loop_(FindOptimizerLoop(WidenedDType(dtype_))),
        is_sparse_(setup.attrs.Has("Tindices")) {
    const Description& description = Describe(setup.op);
    settings_.optimizer = description.optimizer;
    settings_.flag =
        !description.flag.empty() && setup.attrs.Bool(description.flag.substr(0, description.flag.find(':')));
    slot_names_ = Words(description.slots);
    int input = num_slots();
    for (std::string& argument : Words(description.arguments)) {
      if (IsGradient(argument)) {
        gradient_ = input;
        input += is_sparse_ ? 2 : 1;
      } else {
        scalars_.push_back({std::move(argument), input++});
      }
    }
  }

  void Run(KernelContext& c) const override {
    const OptimizerSettings settings = ReadSettings(c);
    const LockedVariables slots(c, num_slots(), dtype_);
    const Shape& shape = slots[0].shape();
    for (int slot = 1; slot < num_slots(); ++slot) {
      Require(slots[slot].shape() == shape, "var and ", slot_names_[slot],
              " do not have the same shape: ", shape, " and ", slots[slot].shape());
    }
    const Tensor& gradient = c.input(gradient_);
    if (!is_sparse_) {
      Require(gradient.shape() == shape, "var and grad do not have the same shape: ", shape, " and ",
              gradient.shape());
      ParallelFor(shape.elements(), kNsPerSlotElement * num_slots(), [&](int64_t begin, int64_t end) {
        Update(settings, slots, begin, gradient, begin, end - begin);
      });
      return;
    }
    const Dims rows = ReadIndexVector(c.input(gradient_ + 1), "indices");
    const Shape expected = JoinShapes({std::ssize(rows)}, WithRankAtLeast(slots[0], 1, "var").shape(), 1);
    Require(gradient.shape() == expected, "grad must have shape ", expected,
            " to match var and indices, but has ", gradient.shape());
    CheckIndices(rows, {std::ssize(rows)}, shape[0], "indices");
    const int64_t length = shape.Product(1, shape.rank());
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      for (int slot = 0; slot < num_slots() && i + kRowsAhead < std::ssize(rows); ++slot)
        PrefetchRow(slots[slot].raw(), rows[i + kRowsAhead], length * PlainSize(dtype_));
      Update(settings, slots, rows[i] * length, gradient, i * length, length);
    }
  }

 private:
  struct Scalar {
    std::string name;
    int input;
  };

  int num_slots() const { return static_cast<int>(slot_names_.size()); }

  OptimizerSettings ReadSettings(const KernelContext& c) const {
    OptimizerSettings settings = settings_;
    const bool is_checked = settings.optimizer == Optimizer::kFtrl ||
                            settings.optimizer == Optimizer::kFtrlV2 ||
                            settings.optimizer == Optimizer::kProximalAdagrad;
    for (size_t index = 0; index < scalars_.size(); ++index) {
      const std::string& name = scalars_[index].name;
      const double value =
          CastTo(DType::kDouble, WithRank(c.input(scalars_[index].input), 0, name)).scalar<double>();
      settings.hyperparameters[index] = value;
      if (!is_checked) continue;
      if (name == "lr_power") {
        Require(value <= 0, "lr_power must not be positive, but is ", value);
      } else if (name == "lr" && !settings.flag) {
        Require(value > 0, "lr must be positive, but is ", value);
      } else {
        Require(value >= 0, name, " must not be negative, but is ", value);
      }
    }
    return settings;
  }

  void Update(const OptimizerSettings& settings, const LockedVariables& slots, int64_t first,
              const Tensor& gradient, int64_t gradient_first, int64_t count) const {
    std::array<void*, kMaxOptimizerSlots> data{};
    if (WidenedDType(dtype_) == dtype_) {
      const size_t size = PlainSize(dtype_);
      for (int slot = 0; slot < num_slots(); ++slot)
        data[slot] = static_cast<char*>(slots[slot].mutable_raw()) + first * size;
      loop_(settings, data.data(), static_cast<const char*>(gradient.raw()) + gradient_first * size, count);
      return;
    }
    std::array<Tensor, kMaxOptimizerSlots> wide;
    for (int slot = 0; slot < num_slots(); ++slot) {
      wide[slot] = WidenFloat16(slots[slot].View(first, {count}));
      data[slot] = wide[slot].mutable_raw();
    }
    loop_(settings, data.data(), WidenFloat16(gradient.View(gradient_first, {count})).raw(), count);
    for (int slot = 0; slot < num_slots(); ++slot)
      CopyElements(CastTo(dtype_, wide[slot]), 0, slots[slot], first, count);
  }

  DType dtype_;
  OptimizerLoop loop_;
  bool is_sparse_;
  OptimizerSettings settings_{};
  std::vector<std::string> slot_names_;
  std::vector<Scalar> scalars_;
  int gradient_ = 0;
};

std::string SignatureOf(const Description& description, bool is_ref, bool is_sparse) {
  std::string inputs;
  for (const std::string& slot : Words(description.slots))
    inputs += slot + (is_ref ? ": ref T, " : ": resource, ");
  for (const std::string& argument : Words(description.arguments)) {
    if (is_sparse && IsGradient(argument)) {
      inputs += "grad: T, indices: Tindices, ";
    } else {
      inputs += argument + (argument == "global_step" ? ": int64, " : ": T, ");
    }
  }
  inputs.resize(inputs.size() - 2);
  return Cat("updates_state ", is_ref ? "" : "stateful Resource", is_sparse ? "Sparse" : "", "Apply",
             description.name, "(", inputs, ") -> (", is_ref ? "out: ref T" : "", ") where T: type, ",
             is_sparse ? "Tindices: type, " : "", "use_locking: bool = false",
             description.flag.empty() ? "" : ", ", description.flag, is_ref ? " => {a}" : "");
}

}  // namespace

void AddOptimizerOps(OpRegistry& ops) {
  for (const Description& description : kOptimizers) {
    for (const int form : {0, int{kRef}, int{kSparse}, kAll}) {
      if ((description.forms & form) != form) continue;
      ops.Add<Apply>(SignatureOf(description, (form & kRef) != 0, (form & kSparse) != 0));
    }
  }
}

}  // namespace runnel
