#include <cmath>

#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

class CheckNumerics : public Kernel {
 public:
  explicit CheckNumerics(const KernelSetup& setup)
      : message_(setup.attrs.String("message")), tells_signs_(setup.op == "CheckNumericsV2") {}

  void Run(KernelContext& c) const override {
    bool has_nan = false;
    bool has_negative = false;
    bool has_positive = false;
    Dispatch<FloatTypes>(c.input(0).dtype(), [&]<class T>() {
      for (const double value : c.input(0).span<T>()) {
        if (std::isfinite(value)) continue;
        (std::isnan(value) ? has_nan : value < 0 ? has_negative : has_positive) = true;
      }
    });
    std::vector<std::string_view> found;
    if (tells_signs_ && has_negative) found.emplace_back("-Inf");
    if (tells_signs_ && has_positive) found.emplace_back("+Inf");
    if (!tells_signs_ && (has_negative || has_positive)) found.emplace_back("Inf");
    if (has_nan) found.emplace_back("NaN");
    if (!found.empty()) throw InvalidArgument(message_, " : Tensor had ", InWords(found), " values");
    c.SetOutput(0, c.TakeInput(0));
  }

 private:
  static std::string InWords(const std::vector<std::string_view>& kinds) {
    if (kinds.size() == 3) return Cat(kinds[0], ", ", kinds[1], ", and ", kinds[2]);
    return kinds.size() == 2 ? Cat(kinds[0], " and ", kinds[1]) : Cat(kinds[0]);
  }

  std::string message_;
  bool tells_signs_;
};

}  // namespace

void AddCheckNumericsOps(OpRegistry& ops) {
  ops.Add<CheckNumerics>(
      "stateful shares_input transient CheckNumerics(tensor: T) -> (output: T) where T: type, "
      "message: string => {a}");
  ops.Add<CheckNumerics>(
      "stateful shares_input transient CheckNumericsV2(tensor: T) -> (output: T) where T: type, "
      "message: string => {a}");
}

}  // namespace runnel
