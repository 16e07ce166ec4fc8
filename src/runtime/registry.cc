#include "runtime/registry.h"

#include <absl/container/node_hash_map.h>

#include <algorithm>
#include <mutex>

namespace runnel {
namespace {

class FunctionKernel : public Kernel {
 public:
  explicit FunctionKernel(OpRegistry::RunFunction run) : run_(run) {}
  void Run(KernelContext& c) const override { run_(c); }

 private:
  OpRegistry::RunFunction run_;
};

std::string_view OpName(std::string_view signature) {
  const std::string_view head = signature.substr(0, signature.find('('));
  return head.substr(head.rfind(' ') + 1);
}

}  // namespace

struct OpRegistry::Entry {
  std::string text;
  Factory factory = nullptr;
  RunFunction run = nullptr;
  ShapeFunction shapes = nullptr;
  VectorCode code;
  std::once_flag parsed;
  Signature signature;
};

struct OpRegistry::Table {
  absl::node_hash_map<std::string, Entry> entries;
};

OpRegistry::OpRegistry() : table_(std::make_unique<Table>()) {}
OpRegistry::OpRegistry(OpRegistry&&) noexcept = default;
OpRegistry::~OpRegistry() = default;

OpRegistry::Entry& OpRegistry::AddEntry(std::string_view signature, ShapeFunction shapes) {
  const auto [entry, is_new] = table_->entries.try_emplace(std::string(OpName(signature)));
  if (!is_new) throw Internal("op ", entry->first, " is registered twice");
  entry->second.text = signature;
  entry->second.shapes = shapes;
  return entry->second;
}

void OpRegistry::Add(std::string_view signature, Factory factory, ShapeFunction shapes, VectorCode code) {
  Entry& entry = AddEntry(signature, shapes);
  entry.factory = factory;
  entry.code = code;
}

void OpRegistry::Add(std::string_view signature, RunFunction run, ShapeFunction shapes) {
  AddEntry(signature, shapes).run = run;
}

void OpRegistry::Declare(std::string_view signature, ShapeFunction shapes) { AddEntry(signature, shapes); }

const Signature* OpRegistry::FindSignature(std::string_view op) const {
  const auto found = table_->entries.find(ToAbsl(op));
  if (found == table_->entries.end()) return nullptr;
  Entry& entry = found->second;
  std::call_once(entry.parsed, [&] {
    entry.signature = ParseSignature(entry.text);
    entry.signature.shape_function = entry.shapes;
  });
  return &entry.signature;
}

std::unique_ptr<Kernel> OpRegistry::MakeKernel(const KernelSetup& setup) const {
  if (const auto found = table_->entries.find(setup.op); found != table_->entries.end()) {
    if (found->second.factory != nullptr) return found->second.factory(setup);
    if (found->second.run != nullptr) return MakeFunctionKernel(found->second.run);
  }
  throw Unimplemented("Runnel has no kernel for ", setup.op, " in this form");
}

VectorCode OpRegistry::VectorCodeOf(std::string_view op) const {
  const auto found = table_->entries.find(ToAbsl(op));
  return found != table_->entries.end() ? found->second.code : VectorCode();
}

std::vector<std::string_view> OpRegistry::SignatureTexts() const {
  std::vector<std::string_view> texts;
  texts.reserve(table_->entries.size());
  for (const auto& entry : table_->entries) texts.push_back(entry.second.text);
  std::sort(texts.begin(), texts.end(), [](auto a, auto b) { return OpName(a) < OpName(b); });
  return texts;
}

std::unique_ptr<Kernel> MakeFunctionKernel(OpRegistry::RunFunction run) {
  return std::make_unique<FunctionKernel>(run);
}

}  // namespace runnel
