#pragma once

// The ops that exist. Each is defined by one call: its signature with its traits and shape formula (see
// ParseSignature), a way to make its kernel, and a shape function where no formula will do. Fill a registry,
// then share it: look-ups are thread-safe. Signatures are parsed on first use, which keeps start-up short.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/signature.h"
#include "runtime/kernel.h"

namespace runnel {

// An elementwise op's vector code, as kernels/elementwise.h names it. Fusion runs the op through it.
enum class VectorUnary : uint8_t;
enum class VectorBinary : uint8_t;
struct VectorCode {
  VectorUnary unary{};
  VectorBinary binary{};
};

class OpRegistry : public SignatureSource {
 public:
  using Factory = std::unique_ptr<Kernel> (*)(const KernelSetup& setup);
  using RunFunction = void (*)(KernelContext& c);

  OpRegistry();
  OpRegistry(OpRegistry&&) noexcept;
  ~OpRegistry() override;

  // A kernel class, constructed from `const KernelSetup&`.
  template <class K>
  void Add(std::string_view signature, ShapeFunction shapes = nullptr) {
    const Factory make = [](const KernelSetup& setup) -> std::unique_ptr<Kernel> {
      return std::make_unique<K>(setup);
    };
    Add(signature, make, shapes);
  }
  // A factory, which can choose a kernel by dtype once, at plan time.
  void Add(std::string_view signature, Factory factory, ShapeFunction shapes = nullptr, VectorCode code = {});
  // A plain function, for an op with no attributes to decode.
  void Add(std::string_view signature, RunFunction run, ShapeFunction shapes = nullptr);
  // An op with no kernel, which lowering or the executor itself carries out.
  void Declare(std::string_view signature, ShapeFunction shapes = nullptr);

  const Signature* FindSignature(std::string_view op) const override;
  std::unique_ptr<Kernel> MakeKernel(const KernelSetup& setup) const;
  VectorCode VectorCodeOf(std::string_view op) const;
  // The signatures as they were registered, sorted by op.
  std::vector<std::string_view> SignatureTexts() const;

 private:
  struct Entry;
  struct Table;
  Entry& AddEntry(std::string_view signature, ShapeFunction shapes);

  std::unique_ptr<Table> table_;
};

// A kernel that calls `run`: for factories that pick one function from a table.
std::unique_ptr<Kernel> MakeFunctionKernel(OpRegistry::RunFunction run);

}  // namespace runnel
