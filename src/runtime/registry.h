#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/signature.h"
#include "runtime/kernel.h"

namespace runnel {

// Every op, as a signature (see ParseSignature) and a way to make its kernel. Fill it, then share it:
// look-ups are thread-safe. Signatures are parsed on first use, which keeps start-up short.
class OpRegistry : public SignatureSource {
 public:
  using Factory = std::unique_ptr<Kernel> (*)(const KernelSetup& setup);
  using RunFunction = void (*)(KernelContext& c);

  OpRegistry();
  OpRegistry(OpRegistry&&) noexcept;
  ~OpRegistry() override;

  // A kernel class, constructed from `const KernelSetup&`.
  template <class K>
  void Add(std::string_view signature) {
    Add(signature,
        [](const KernelSetup& setup) -> std::unique_ptr<Kernel> { return std::make_unique<K>(setup); });
  }
  // A factory, which can choose a kernel by dtype once, at plan time.
  void Add(std::string_view signature, Factory factory);
  // A plain function, for an op with no attributes to decode.
  void Add(std::string_view signature, RunFunction run);
  // An op with no kernel, which lowering or the executor itself carries out.
  void Declare(std::string_view signature);

  const Signature* FindSignature(std::string_view op) const override;
  std::unique_ptr<Kernel> MakeKernel(const KernelSetup& setup) const;
  // The signatures as they were registered, sorted by op.
  std::vector<std::string_view> SignatureTexts() const;

 private:
  struct Entry;
  struct Table;
  Entry& AddEntry(std::string_view signature);

  std::unique_ptr<Table> table_;
};

// A kernel that calls `run`: for factories that pick one function from a table.
std::unique_ptr<Kernel> MakeFunctionKernel(OpRegistry::RunFunction run);

}  // namespace runnel
