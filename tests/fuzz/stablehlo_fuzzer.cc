#include "base/files.h"
#include "formats/npz.h"
#include "formats/stablehlo/module.h"
#include "fuzz/harness.h"

namespace runnel::fuzz {
namespace {

using stablehlo::Attribute;

// As each kind that it might be.
void Decode(Attribute attribute, int depth) {
  const auto attempt = [](const auto& read) {
    Expect(Capture(read).code() != Code::kInternal, "the error is the input's");
  };
  attempt([&] { attribute.Int(); });
  attempt([&] { attribute.Float(); });
  attempt([&] { attribute.String(); });
  attempt([&] { attribute.Elements(); });
  attempt([&] { attribute.Ints(); });
  attempt([&] { attribute.Find("name"); });
  attempt([&] {
    const std::vector<Attribute> items = attribute.List();
    if (depth > 0 && !items.empty()) Decode(items.back(), depth - 1);
  });
}

void Visit(const stablehlo::Module& module, const stablehlo::Region& region) {
  for (const stablehlo::Operation& operation : region.operations) {
    for (const stablehlo::ValueId value : operation.operands) module.TypeOf(value);
    for (const auto& property : operation.properties) Decode(property.second, 3);
    if (operation.dictionary) Decode(*operation.dictionary, 3);
    for (const stablehlo::Region& inner : operation.regions) Visit(module, inner);
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const auto& [name, array] : ParseNpz(ReadFile(RUNNEL_PROGRAMS))) {
    if (name.ends_with("/module"))
      seeds.emplace_back(static_cast<const char*>(array.raw()), array.elements());
  }
  return seeds;
}

void Try(std::string_view input) {
  const stablehlo::Module module(input);
  Visit(module, module.Function("main"));
}

}  // namespace runnel::fuzz
