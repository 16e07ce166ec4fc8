#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runnel/server.h"
#include "serving/settings.h"

namespace runnel {

// What each command does with its parsed flags.

struct ModelArguments {
  std::string model;
  std::vector<std::string> tags;
  std::string signature;
  std::string checkpoint;
  std::string config;
  std::string target;
  std::string trace;
  std::string device;
  std::string precision;
  int64_t stop_after = INT64_MAX;
  v1::TlsFiles tls;
  std::vector<std::string> inputs;
  std::vector<std::string> byte_inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> byte_outputs;
  std::vector<std::string> calibration;
  // Inputs that are not given get seeded values.
  bool draws_inputs = false;
};

struct BenchArguments {
  double seconds = 2;
  int callers = 1;
  bool json = false;
  bool profile = false;
  std::string tasks;
};

struct TrainArguments {
  std::vector<std::string> init_nodes;
  std::vector<std::string> step_nodes;
  int64_t steps = 0;
  std::string save;
};

struct OptimizeArguments {
  std::string save;
  std::string dot;
  bool keep_variables = false;
};

struct TransferArguments {
  std::vector<std::string> shapes;
  std::string destination = "hexagon";
  bool quantizes = false;
  std::string save;
  std::string image;
};

struct LaunchArguments {
  int parameter_servers = 0;
  int workers = 1;
  bool each_worker = false;
  bool as_chief = false;
  std::string config;
  std::vector<std::string> allowed_folders;
  std::vector<std::string> command;
};

struct ServeArguments {
  v1::ServerOptions server{.allowed_folders = {}};
  // For a model server, which also takes the TLS, access and metrics of `server`.
  serving::ServerSettings models;
  std::string config;
  uint64_t memory_limit = 0;
  std::string log_format = "text";
};

inline constexpr char kTargetVariable[] = "RUNNEL_TARGET";

void Run(const ModelArguments& arguments, bool as_json);
void Bench(const ModelArguments& arguments, const BenchArguments& bench);
// Returns whether the model can run.
bool Inspect(const ModelArguments& arguments, bool as_json);
void OptimizeModel(const ModelArguments& arguments, const OptimizeArguments& optimize);
void Transfer(const ModelArguments& arguments, const TransferArguments& transfer);
void Train(const ModelArguments& arguments, const TrainArguments& train);
[[noreturn]] void Serve(ServeArguments arguments);
[[noreturn]] void ServeModels(ServeArguments arguments, bool shows_example);
// Returns the command's exit status.
int Launch(const LaunchArguments& arguments);
void ShowStatus(const std::string& target, const v1::TlsFiles& tls);

}  // namespace runnel
