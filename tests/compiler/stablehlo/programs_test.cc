#include <gmock/gmock.h>

#include <map>
#include <random>

#include "base/files.h"
#include "compiler/program.h"
#include "formats/npz.h"
#include "support/graph_builder.h"

namespace runnel::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// One of those that write_programs.py wrote.
struct Exported {
  Graph Call() const {
    GraphBuilder g;
    std::vector<Endpoint> arguments;
    AttrList input_types;
    AttrList output_types;
    for (const Tensor& input : inputs) {
      arguments.push_back(g.Feed(input));
      input_types.types.push_back(input.dtype());
    }
    for (const Tensor& output : outputs) output_types.types.push_back(output.dtype());
    const Endpoint call = g.Op("XlaCallModule", arguments,
                               {{"version", Int(9)},
                                {"module", module},
                                {"platforms", platforms},
                                {"Sout", AttrList()},
                                {"Tin", input_types},
                                {"Tout", output_types}});
    for (int port = 0; port < std::ssize(outputs); ++port) g.Fetch({call.node, port});
    return std::move(g.graph);
  }

  std::vector<Tensor> Run(bool is_fused = false) const {
    CompileOptions options = {.fuse = is_fused};
    if (is_fused) options.rewrites = RewriteConfig::Default();
    return Program(Call(), std::make_shared<Device>(), options).Run(std::make_shared<Step>(), inputs);
  }

  std::string LoweredOps() const {
    GraphBuilder g;
    g.graph = Compile(Call(), {.last = Stage::kLower}).graph;
    return g.Ops();
  }

  std::string module;
  AttrList platforms;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

std::map<std::string, Exported> Programs() {
  std::map<std::string, Exported> programs;
  for (const auto& [key, array] : ParseNpz(ReadFile(RUNNEL_PROGRAMS))) {
    Exported& program = programs[key.substr(0, key.find('/'))];
    if (key.ends_with("/module")) {
      program.module.assign(static_cast<const char*>(array.raw()), array.elements());
    } else if (key.ends_with("/platforms")) {
      for (const std::string& name : array.span<std::string>()) program.platforms.strings.push_back(name);
    } else {
      (key.find("/in/") != std::string::npos ? program.inputs : program.outputs).push_back(array);
    }
  }
  return programs;
}

TEST(StableHlo, ProgramsGiveTheAnswersOfJax) {
  for (const auto& [name, program] : Programs()) {
    if (name == "unknown_call") continue;
    for (const bool is_fused : {false, true}) {
      std::vector<Tensor> results;
      const Status status = Capture([&, &program = program] { results = program.Run(is_fused); });
      EXPECT_TRUE(status.ok()) << name << ": " << status;
      for (size_t index = 0; index < results.size(); ++index)
        EXPECT_TRUE(TensorsMatch(results[index], program.outputs[index], 1e-4))
            << name << ", result " << index;
    }
  }
}

TEST(StableHlo, LayersBecomeTheOpsThatFusionKnows) {
  const std::string ops = Programs().at("layers").LoweredOps();
  for (const char* op : {"Conv2D", "MaxPool", "Softmax"}) EXPECT_THAT(ops, HasSubstr(op));
  EXPECT_THAT(ops, Not(HasSubstr("Xla")));
}

TEST(StableHlo, AnOpenSizeTakesAnyValueAndTheOthersAreChecked) {
  Exported program = Programs().at("layers");
  program.inputs[0] = Noise({5, 7, 6, 3}, 1);
  EXPECT_EQ(program.Run()[0].dim(0), 5);
  program.inputs[0] = Noise({2, 7, 5, 3}, 1);
  EXPECT_TRUE(Fails([&] { program.Run(); }, Code::kInvalidArgument, ""));
}

TEST(StableHlo, WhatCannotRunIsRefusedByName) {
  const auto programs = Programs();
  const auto refuses = [](const Exported& program, Code code, const std::string& phrase) {
    return Fails([&] { Program(program.Call(), std::make_shared<Device>(), {}); }, code, phrase);
  };
  EXPECT_TRUE(refuses(programs.at("unknown_call"), Code::kUnimplemented, "lapack_sgehrd"));
  const auto replaced = [&](std::string_view from, std::string_view to) {
    Exported copy = programs.at("version_1.0.0");
    copy.module.replace(copy.module.find(from), from.size(), to);
    return copy;
  };
  EXPECT_TRUE(refuses(replaced("_v1.0.0", "_v7.0.0"), Code::kUnimplemented, "7.0"));
  EXPECT_TRUE(refuses(replaced("tanh_v1", "tanq_v1"), Code::kUnimplemented, "stablehlo.tanq"));
}

TEST(StableHlo, EveryTruncationIsDataLoss) {
  Exported program = Programs().at("version_1.0.0");
  while (!program.module.empty()) {
    program.module.pop_back();
    ASSERT_TRUE(Fails([&] { program.LoweredOps(); }, Code::kDataLoss, "")) << program.module.size();
  }
}

TEST(StableHlo, AChangedByteGivesAGraphOrAnError) {
  std::mt19937 random(1);
  for (auto [name, program] : Programs()) {
    for (int round = 0; round < 80; ++round) {
      char& byte = program.module[random() % program.module.size()];
      const char before = std::exchange(byte, static_cast<char>(round % 2 == 0 ? random() : byte + 2));
      const Status status = Capture([&program = program] { program.LoweredOps(); });
      EXPECT_NE(status.code(), Code::kInternal) << name << ", round " << round << ": " << status;
      byte = before;
    }
  }
}

}  // namespace
}  // namespace runnel::test
