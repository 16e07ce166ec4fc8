#include <CLI/CLI.hpp>
#include <cstdio>

#include "base/error.h"
#include "base/fixed_locale.h"
#include "frontends/cli/commands.h"
#include "frontends/cpp/options.h"
#include "runnel/command_line.h"
#include "runnel/threads.h"
#include "runnel/version.h"

namespace runnel {
namespace {

constexpr char kModelHelp[] =
    "A SavedModel folder, a GraphDef (.pb, .pbtxt) or a MetaGraph (.meta); for run, bench and inspect also a "
    ".gti file";
constexpr char kConfigHelp[] = "A ConfigProto, in text or binary form";
constexpr char kNameHelp[] =
    "NAME is a key of the signature, or a tensor name such as dense/BiasAdd:0. Strings are NumPy `S` "
    "arrays.\n\n";

// A flag that takes one value, and may be repeated.
CLI::Option* AddList(CLI::App& command, const char* flag, std::vector<std::string>& values, const char* form,
                     const char* help) {
  return command.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

template <class Count>
CLI::Option* AddCount(CLI::App& command, const char* flag, Count& count, int64_t least, int64_t most,
                      const char* help) {
  return command.add_option(flag, count, help)
      ->type_name("N")
      ->check(CLI::Range(least, most).description(""));
}

void AddModelFlags(CLI::App& command, ModelArguments& arguments) {
  command.add_option("MODEL", arguments.model, kModelHelp)->required()->type_name("");
  AddList(command, "--tags", arguments.tags, "TAG,...",
          "Which of a SavedModel's graphs to use (default: serve)")
      ->delimiter(',');
  command
      .add_option("--checkpoint", arguments.checkpoint, "Variables to restore (default: a SavedModel's own)")
      ->type_name("PREFIX");
}

void AddTlsFlags(CLI::App& command, v1::TlsFiles& tls) {
  command.add_option("--tls-cert", tls.certificate, "For mutual TLS: this side's certificate")
      ->type_name("FILE")
      ->envname("RUNNEL_TLS_CERT");
  command.add_option("--tls-key", tls.key, "Its private key")->type_name("FILE")->envname("RUNNEL_TLS_KEY");
  command.add_option("--tls-ca", tls.authority, "The authority that signs the other side's")
      ->type_name("FILE")
      ->envname("RUNNEL_TLS_CA");
}

void AddThreads(CLI::App& command) {
  command
      .add_option_function<int>("--threads", v1::SetThreads,
                                "How many threads compute at once (default: one for each core)")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
}

void AddStepFlags(CLI::App& command, ModelArguments& arguments) {
  AddModelFlags(command, arguments);
  command.add_option("--signature", arguments.signature, "The signature to run (default: serving_default)")
      ->type_name("KEY");
  AddList(command, "--input", arguments.inputs, "NAME=FILE.npy", "Feed an array; repeat for each input");
  AddList(command, "--input-bytes", arguments.byte_inputs, "NAME=FILE",
          "Feed a file's bytes as a string; repeat a NAME for a batch");
  AddList(command, "--output", arguments.outputs, "NAME[=FILE.npy]",
          "Fetch a tensor, and save it if a file is given; repeatable (default: the signature's)");
  AddList(command, "--output-bytes", arguments.byte_outputs, "NAME=FILE",
          "Save a string's bytes as a file; for several, {} in FILE becomes each one's index");
  command.add_option("--config", arguments.config, kConfigHelp)->type_name("FILE");
  AddThreads(command);
  command
      .add_option("--target", arguments.target,
                  "Run on the cluster of this master, with the model's own devices")
      ->type_name("grpc://HOST:PORT")
      ->envname(kTargetVariable);
  AddTlsFlags(command, arguments.tls);
  command.add_option("--trace", arguments.trace, "Write a timeline of the last step, which Perfetto opens")
      ->type_name("FILE.json");
}

CLI::Option* AddAllowPath(CLI::App& command, std::vector<std::string>& folders) {
  return command
      .add_option("--allow-path", folders,
                  "A folder that graphs may read and write, besides the working directory; repeatable")
      ->type_name("DIR");
}

void AddDevice(CLI::App& command, ModelArguments& arguments) {
  command
      .add_option(
          "--device", arguments.device,
          "Where to run: hexagon takes the parts that it can (default: cpu, or a .gti file's destination)")
      ->check(CLI::IsMember({"cpu", "hexagon", "nop"}));
}

void AddPrecision(CLI::App& command, ModelArguments& arguments) {
  command
      .add_option("--precision", arguments.precision,
                  "The numbers in which products are computed (default: float32)")
      ->check(CLI::IsMember({"float32", "bfloat16", "int8"}));
  AddList(command, "--calibrate", arguments.calibration, "NAME=FILE.npy",
          "For int8: samples of an input, joined or stacked along the first axis (default: its --input)");
}

void AddStopAfter(CLI::App& command, ModelArguments& arguments) {
  AddCount(command, "--stop-after", arguments.stop_after, 0, INT64_MAX,
           "Accept only the first N patches, and name the last");
}

void AddRun(CLI::App& app, ModelArguments& arguments) {
  CLI::App& run = *app.add_subcommand("run", "Run a model once, and print or save its outputs");
  AddStepFlags(run, arguments);
  AddDevice(run, arguments);
  AddPrecision(run, arguments);
  AddStopAfter(run, arguments);
  run.footer(Cat(kNameHelp, "Example:\n  runnel run my_model --input x=x.npy --output y=y.npy"));
  run.callback([&] { Run(arguments); });
}

void AddBench(CLI::App& app, ModelArguments& arguments, BenchArguments& options) {
  CLI::App& bench = *app.add_subcommand("bench", "Time a model's warm steps");
  AddStepFlags(bench, arguments);
  AddDevice(bench, arguments);
  AddPrecision(bench, arguments);
  bench.add_option("--seconds", options.seconds, "How long to keep running steps (default: 2)")
      ->type_name("S")
      ->check(CLI::Range(0.0, 86400.0).description(""));
  AddCount(bench, "--callers", options.callers, 1, 1024, "How many threads run steps at once (default: 1)");
  bench.add_flag("--json", options.json, "Report as one JSON object");
  bench.add_flag("--profile", options.profile, "Run as long again, and report the time by op and by node");
  bench
      .add_option("--tasks", options.tasks,
                  "Record the step's tasks on one thread, to replay on simulated cores")
      ->type_name("FILE.json");
  bench.footer(Cat(kNameHelp, "Example:\n  runnel bench my_model --input x=x.npy --seconds 5 --profile"));
  bench.callback([&] { Bench(arguments, options); });
}

void AddInspect(CLI::App& app, ModelArguments& arguments) {
  CLI::App& inspect = *app.add_subcommand(
      "inspect", "Show a model's signatures, shapes and sizes, and each op that Runnel lacks");
  AddModelFlags(inspect, arguments);
  inspect.footer("Example:\n  runnel inspect my_model");
  inspect.callback([&] { Inspect(arguments); });
}

void AddOptimize(CLI::App& app, ModelArguments& arguments, OptimizeArguments& options) {
  CLI::App& optimize =
      *app.add_subcommand("optimize", "Freeze and optimise a model, as a graph that TensorFlow runs too");
  AddModelFlags(optimize, arguments);
  optimize.add_option("--signature", arguments.signature, "The signature to keep (default: serving_default)")
      ->type_name("KEY");
  AddList(optimize, "--input", arguments.inputs, "NAME",
          "A tensor to feed, besides the placeholders; repeatable");
  AddList(optimize, "--output", arguments.outputs, "NAME",
          "A tensor to fetch or a node to run; repeatable (default: the signature's)");
  optimize.add_option("--config", arguments.config, kConfigHelp)->type_name("FILE");
  optimize.add_option("--save", options.save, "Write the GraphDef, as text if FILE ends in .pbtxt")
      ->type_name("FILE");
  optimize.add_option("--dot", options.dot, "Draw the graph for Graphviz")->type_name("FILE");
  AddStopAfter(optimize, arguments);
  optimize.add_flag("--keep-variables", options.keep_variables,
                    "Do not turn the checkpoint's variables into constants");
  optimize.footer("Example:\n  runnel optimize my_model --save frozen.pb");
  optimize.callback([&] { OptimizeModel(arguments, options); });
}

void AddTransfer(CLI::App& app, ModelArguments& arguments, TransferArguments& options) {
  CLI::App& transfer = *app.add_subcommand("transfer", "Lower a model to flat tables for a small device");
  AddModelFlags(transfer, arguments);
  transfer.add_option("--signature", arguments.signature, "The signature to keep (default: serving_default)")
      ->type_name("KEY");
  AddList(transfer, "--input", arguments.inputs, "NAME=FILE.npy",
          "An input, with the shape of this array; repeatable");
  AddList(transfer, "--shape", options.shapes, "NAME=N,...", "An input, with this shape; repeatable");
  AddList(transfer, "--output", arguments.outputs, "NAME",
          "A tensor to fetch; repeatable (default: the signature's)");
  transfer.add_option("--config", arguments.config, kConfigHelp)->type_name("FILE");
  transfer
      .add_option("--destination", options.destination,
                  "Where `runnel run` sends the file (default: hexagon)")
      ->check(CLI::IsMember({"nop", "hexagon"}));
  CLI::Option* quantize = transfer.add_flag("--quantize", options.quantizes,
                                            "Run convolutions and matmuls in 8 bits, and report the error");
  AddList(transfer, "--calibrate", arguments.calibration, "NAME=FILE.npy",
          "Samples of an input, along the first axis; repeatable (default: --input's)")
      ->needs(quantize);
  transfer.add_option("--save", options.save, "Write the GraphTransferInfo")->type_name("FILE.gti");
  transfer.add_option("--image", options.image, "Write the executor's own form, to link into a bare program")
      ->type_name("FILE");
  transfer.footer(Cat(kNameHelp,
                      "Example:\n  runnel transfer my_model --shape x=1,96,96,3 --quantize --calibrate "
                      "x=samples.npy --save my.gti"));
  transfer.callback([&] { Transfer(arguments, options); });
}

void AddTrain(CLI::App& app, ModelArguments& arguments, TrainArguments& options) {
  CLI::App& train =
      *app.add_subcommand("train", "Run a graph's training step on a cluster, and save a checkpoint");
  AddStepFlags(train, arguments);
  AddList(train, "--init", options.init_nodes, "NODE",
          "A node to run first, unless --checkpoint is given; repeatable");
  AddList(train, "--step", options.step_nodes, "NODE", "A node to run in each step; repeatable")->required();
  AddCount(train, "--steps", options.steps, 1, INT64_MAX, "How many steps to run")->required();
  train.add_option("--save", options.save, "Where the model's Saver writes the result")->type_name("PREFIX");
  train.footer(
      Cat(kNameHelp, "Example:\n  runnel launch --ps 1 --workers 2 -- \\\n",
          "    runnel train model.meta --init init --step train --steps 500 --output loss --save out/model"));
  train.callback([&] { Train(arguments, options); });
}

void AddLaunch(CLI::App& app, LaunchArguments& arguments, int& exit_status) {
  constexpr int kMostTasks = 256;
  CLI::App& launch =
      *app.add_subcommand("launch", "Start a cluster on this machine, run a command, and stop it");
  AddCount(launch, "--ps", arguments.parameter_servers, 0, kMostTasks,
           "How many parameter servers (default: 0)");
  AddCount(launch, "--workers", arguments.workers, 1, kMostTasks, "How many workers (default: 1)");
  launch.add_flag("--each-worker", arguments.each_worker, "Run one copy of the command for each worker");
  launch
      .add_flag("--chief", arguments.as_chief,
                "Run the command as a task of its own, as ParameterServerStrategy wants")
      ->excludes("--each-worker");
  launch.add_option("--config", arguments.config, Cat(kConfigHelp, ", for every task"))->type_name("FILE");
  AddAllowPath(launch, arguments.allowed_folders)->allow_extra_args(false);
  launch.add_option("COMMAND", arguments.command, "The client, after --")->type_name("")->required();
  launch.footer(Cat("The command gets its worker's TF_CONFIG, and that worker's grpc:// address in ",
                    kTargetVariable,
                    ".\n\nExample:\n  runnel launch --ps 1 --workers 2 --each-worker -- python train.py"));
  launch.callback([&] { exit_status = Launch(arguments); });
}

void AddStatus(CLI::App& app, std::string& target, v1::TlsFiles& tls) {
  CLI::App& status =
      *app.add_subcommand("status", "Show each task of a cluster: its sessions, memory and step rate");
  status.add_option("TARGET", target, "Any task, as grpc://HOST:PORT")
      ->type_name("")
      ->envname(kTargetVariable)
      ->required();
  AddTlsFlags(status, tls);
  status.callback([&] { ShowStatus(target, tls); });
}

void AddServe(CLI::App& app, ServeArguments& arguments) {
  v1::ServerOptions& server = arguments.server;
  CLI::App& serve = *app.add_subcommand(
      "serve", "Serve as one task of a TensorFlow 1 or 2 cluster: master, worker or parameter server");
  CLI::Option* cluster =
      serve.add_option("--cluster", server.cluster, "A job and its tasks; repeat for each job")
          ->type_name("JOB=HOST:PORT,...");
  serve.add_option("--job", server.job, "This task's job, if there are several")
      ->type_name("JOB")
      ->needs(cluster);
  serve.add_option("--task", server.task, "This task's index in its job (default: 0)")
      ->type_name("N")
      ->needs(cluster);
  AddThreads(serve);
  serve.add_option("--config", arguments.config, kConfigHelp)->type_name("FILE");
  AddAllowPath(serve, server.allowed_folders);
  serve.add_flag_callback(
      "--no-shared-memory", [&] { server.shared_memory = false; },
      "Treat tasks on this host as those on others");
  serve
      .add_option("--transport", server.transport,
                  "What carries tensors to Runnel tasks on other hosts; ucx is for a trusted fabric")
      ->check(CLI::IsMember({"grpc", "ucx"}));
  serve.add_option("--listen", server.listen, "Where to listen (default: the task's address in the cluster)")
      ->type_name("HOST:PORT");
  AddTlsFlags(serve, server.tls);
  serve
      .add_option("--allow-from", server.allow_from,
                  "The only addresses that may call, or that a client may have this task call; the word "
                  "cluster stands for the default")
      ->type_name("CIDR,...")
      ->delimiter(',');
  serve
      .add_option("--memory-limit", arguments.memory_limit,
                  "What tensors may take (default: 90% of the cgroup's or the machine's memory)")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE");
  const auto add_time = [&](const char* flag, v1::ServerOptions::Seconds& time, double least,
                            const char* help) {
    const auto set = [&time](double seconds) { time = v1::ServerOptions::Seconds(seconds); };
    serve.add_option_function<double>(flag, set, help)
        ->type_name("S")
        ->check(CLI::Range(least, 1e9).description(""));
  };
  add_time("--peer-timeout", server.peer_timeout, 0.1, "When a silent peer counts as lost (default: 20)");
  add_time("--start-timeout", server.start_timeout, 0,
           "How long a session or a collective waits for a task to start (default: 1800; 0: for ever)");
  add_time("--idle-timeout", server.idle_timeout, 0,
           "When what a disconnected client left is freed (default: 86400; 0: never)");
  serve.add_option("--metrics", server.metrics, "Serve Prometheus metrics there, at /metrics")
      ->type_name("HOST:PORT");
  serve.add_option("--log-format", arguments.log_format, "The form of the lines on stderr")
      ->check(CLI::IsMember({"text", "json"}));
  serve.footer(
      Cat("Without --cluster, the cluster and task come from TF_CONFIG. With neither, the cluster is\n",
          v1::kLocalCluster, ". Without TLS or --allow-from, only the cluster's hosts may call,\n",
          "and on this host only this user and root.\n\n",
          "Example:\n  runnel serve --cluster chief=10.0.0.1:2222 --cluster ps=10.0.0.2:2222 --job ps"));
  serve.callback([&] { Serve(arguments); });
}

int Main(int argc, char** argv) {
  CLI::App app("Runnel: a small, fast runtime for TensorFlow graphs.", "runnel");
  ModelArguments model;
  BenchArguments bench;
  OptimizeArguments optimize;
  TransferArguments transfer;
  TrainArguments train;
  ServeArguments serve;
  LaunchArguments launch;
  int exit_status = EXIT_SUCCESS;
  app.set_version_flag("--version",
                       Cat("runnel ", v1::Version(), "\nvector instructions: ", v1::VectorInstructions()));
  app.require_subcommand(0, 1);
  app.footer("`runnel COMMAND --help` describes a command.");
  AddRun(app, model);
  AddBench(app, model, bench);
  AddInspect(app, model);
  AddOptimize(app, model, optimize);
  AddTransfer(app, model, transfer);
  AddTrain(app, model, train);
  AddServe(app, serve);
  AddLaunch(app, launch, exit_status);
  AddStatus(app, model.target, model.tls);
  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return EXIT_FAILURE;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw DataLoss("cannot write to standard output; check where it leads");
  }
  return exit_status;
}

void Report(const Status& status) {
  // The mark at the end is for TensorFlow's client, and repeats the node's name.
  const std::string_view message = ToStd(status.message());
  std::fputs(Cat("runnel: ", message.substr(0, message.rfind(" [[{{node ")), " (",
                 absl::StatusCodeToString(status.code()), ")\n")
                 .c_str(),
             stderr);
}

}  // namespace

int v1::RunCommandLine(int argc, char** argv) noexcept {
  try {
    const FixedLocale for_numbers;
    return Main(argc, argv);
  } catch (...) {
    Report(CurrentExceptionStatus());
    return EXIT_FAILURE;
  }
}

}  // namespace runnel
