// Prints each op's signature and a zero byte, for the interop tests; with --page, prints
// docs/reference/ops.md.
#include <iostream>
#include <map>

#include "ops/all_ops.h"

namespace {

constexpr size_t kLineWidth = 110;

void PrintPage() {
  std::map<char, std::vector<std::string>> by_initial;
  size_t count = 0;
  for (const std::string_view text : runnel::AllOps().SignatureTexts()) {
    const std::string name = runnel::ParseSignature(text).name;
    if (name.starts_with('_')) continue;
    by_initial[name[0]].push_back(name);
    ++count;
  }
  std::cout << "# Ops\n\nRunnel has these " << count
            << " of TensorFlow 2.19's ops, with stock's signatures, and the fused ops that a stock master\n"
               "sends. `runnel inspect` lists any that a model lacks. `make pages` writes this page from "
               "the registry.\n";
  for (const auto& [initial, names] : by_initial) {
    std::string line = std::string("\n**") + initial + "**";
    for (const std::string& name : names) {
      if (line.size() + name.size() >= kLineWidth) std::cout << std::exchange(line, "") << '\n';
      line += (line.empty() ? "" : " ") + name;
    }
    std::cout << line << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--page") {
    PrintPage();
    return 0;
  }
  for (const std::string_view text : runnel::AllOps().SignatureTexts()) std::cout << text << '\0';
}
