#include "frontends/cli/flags.h"

#include <CLI/CLI.hpp>
#include <cstdio>

#include "base/error.h"
#include "base/fixed_locale.h"
#include "frontends/cli/commands.h"
#include "runnel/command_line.h"
#include "runnel/version.h"

namespace runnel {
namespace {

constexpr char kModelHelp[] =
    "A SavedModel folder, a GraphDef (.pb, .pbtxt) or a MetaGraph (.meta); for run, bench and inspect also a "
    ".gti file";
constexpr char kNameHelp[] =
    "NAME is a key of the signature, or a tensor name such as dense/BiasAdd:0. A VALUE is JSON, a .npy, .npz "
    "or\n"
    ".json file, a pipe, or - for standard input. An .npz file or a JSON object names its own inputs.\n\n";

void AddModelFlags(CLI::App& command, ModelArguments& arguments) {
  command.add_option("MODEL", arguments.model, kModelHelp)->required()->type_name("");
  AddList(command, "--tags", arguments.tags, "TAG,...",
          "Which of a SavedModel's graphs to use; '' is one with no tags (default: serve)")
      ->delimiter(',');
  command
      .add_option("--checkpoint", arguments.checkpoint, "Variables to restore (default: a SavedModel's own)")
      ->type_name("PREFIX");
}

void AddStepFlags(CLI::App& command, ModelArguments& arguments) {
  AddModelFlags(command, arguments);
  command.add_option("--signature", arguments.signature, "The signature to run (default: serving_default)")
      ->type_name("KEY");
  AddList(command, "--input", arguments.inputs, "[NAME=]VALUE", "Feed an array; repeat for each input");
  AddList(command, "--input-bytes", arguments.byte_inputs, "NAME=FILE",
          "Feed a file's bytes as a string; repeat a NAME for a batch");
  AddList(command, "--output", arguments.outputs, "NAME[=FILE]",
          "Fetch a tensor, and save it as .npy, .npz or .json; a FILE alone takes all (default: the "
          "signature's)");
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
  const CLI::Option* json = run.add_flag("--json")->description("Print the outputs as one JSON object");
  run.footer(Cat(kNameHelp, "Examples:\n  runnel run my_model --input 'x=[[1, 2.5]]' --json\n",
                 "  runnel run my_model --input x=x.npy --output y=y.npy"));
  run.callback([&arguments, json] { Run(arguments, json->count() > 0); });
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
  bench.footer(Cat(kNameHelp,
                   "Inputs that are not given are drawn at random.\n\nExample:\n  runnel bench my_model "
                   "--seconds 5 --profile"));
  bench.callback([&] {
    arguments.draws_inputs = true;
    Bench(arguments, options);
  });
}

void AddInspect(CLI::App& app, ModelArguments& arguments, int& exit_status) {
  CLI::App& inspect = *app.add_subcommand(
      "inspect", "Show a model's signatures, shapes and sizes, and each op that Runnel lacks");
  AddModelFlags(inspect, arguments);
  const CLI::Option* json = inspect.add_flag("--json")->description("Report as one JSON object");
  const CLI::Option* check =
      inspect.add_flag("--check")->description("Exit with status 1 if the model cannot run");
  inspect.footer("Example:\n  runnel inspect my_model");
  inspect.callback([&arguments, &exit_status, json, check] {
    if (!Inspect(arguments, json->count() > 0) && check->count() > 0) exit_status = EXIT_FAILURE;
  });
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
      *app.add_subcommand("status", "Show a model server's versions, or each task of a cluster");
  status.add_option("TARGET", target, "A model server or any task, as grpc://HOST:PORT")
      ->type_name("")
      ->envname(kTargetVariable)
      ->required();
  AddTlsFlags(status, tls);
  status.callback([&] { ShowStatus(target, tls); });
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
  AddInspect(app, model, exit_status);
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

int RunProgram(int (*main)(int, char**), int argc, char** argv) noexcept {
  try {
    const FixedLocale for_numbers;
    return main(argc, argv);
  } catch (...) {
    Report(CurrentExceptionStatus());
    return EXIT_FAILURE;
  }
}

}  // namespace

int v1::RunCommandLine(int argc, char** argv) noexcept { return RunProgram(Main, argc, argv); }
int v1::RunModelServer(int argc, char** argv) noexcept { return RunProgram(ModelServerMain, argc, argv); }

}  // namespace runnel
