// The flags of `runnel serve`, and of the stand-in for tensorflow_model_server.

#include <absl/strings/ascii.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/paths.h"
#include "frontends/cli/flags.h"
#include "frontends/cli/samples.h"
#include "frontends/cpp/options.h"
#include "runnel/version.h"
#include "serving/model/printable.h"

namespace runnel {
namespace {

constexpr char kModelGroup[] = "For a model server";
constexpr char kTaskGroup[] = "For a task of a cluster";

CLI::Option* AddSeconds(CLI::App& command, const char* flag, const std::function<void(double)>& set,
                        double least, const char* help) {
  return command.add_option_function<double>(flag, set, help)
      ->type_name("S")
      ->check(CLI::Range(least, 1e9).description(""));
}

CLI::Option* AddSize(CLI::App& command, const char* flag, uint64_t& bytes, const char* help) {
  return command.add_option(flag, bytes, help)
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE");
}

// What every server has.
void AddProcessFlags(CLI::App& command, ServeArguments& arguments) {
  v1::ServerOptions& server = arguments.server;
  AddThreads(command);
  AddAllowPath(command, server.allowed_folders)->allow_extra_args(false)->take_all();
  AddTlsFlags(command, server.tls);
  AddList(command, "--allow-from", server.allow_from, "CIDR,...",
          "The only addresses that may call, or that a client may have a task call; the word cluster stands "
          "for a task's default")
      ->delimiter(',')
      ->take_all();
  AddSize(command, "--memory-limit", arguments.memory_limit,
          "What tensors may take (default: 90% of the cgroup's or the machine's memory)");
  command.add_option("--metrics", server.metrics, "Serve Prometheus metrics there, at /metrics")
      ->type_name("HOST:PORT");
  command.add_option("--log-format", arguments.log_format, "The form of the lines on stderr")
      ->check(CLI::IsMember({"text", "json"}));
}

// What both ways into the model server have, and TensorFlow Serving lacks.
void AddModelLimits(CLI::App& command, serving::ServerSettings& settings) {
  command
      .add_option("--precision", settings.precision,
                  "The numbers in which products are computed (default: float32)")
      ->check(CLI::IsMember({"float32", "bfloat16", "int8"}));
  AddSize(command, "--max-request-size", settings.most_request_bytes,
          "The largest request (default: 256MiB)");
  AddCount(command, "--max-queue", settings.most_queued_requests, 1, INT32_MAX,
           "How many requests a model may have in hand (default: 1024)");
  AddSeconds(
      command, "--client-timeout", [&](double seconds) { settings.client_patience = seconds; }, 0.01,
      "How long an HTTP client may stall in a request or a reply (default: 10)");
  AddSeconds(
      command, "--drain-timeout", [&](double seconds) { settings.drain_timeout = seconds; }, 0,
      "How long requests may go on after SIGTERM (default: 25)");
}

void AddModelServerFlags(CLI::App& serve, serving::ServerSettings& settings) {
  settings.http_address = "127.0.0.1:8501";
  settings.metrics_path = "/metrics";
  settings.models_file_period = 1;
  settings.allows_labels_for_unavailable = true;
  CLI::Option* models =
      serve.add_option("--models", settings.models_file, "A ModelServerConfig, in place of MODEL")
          ->type_name("FILE")
          ->excludes("MODEL");
  serve.add_option("--name", settings.model_name, "The model's name in requests (default: its folder's)")
      ->type_name("NAME")
      ->excludes(models);
  serve.add_option("--http", settings.http_address, "Where to listen for REST (default: 127.0.0.1:8501)")
      ->type_name("HOST:PORT");
  AddList(serve, "--tags", settings.tags, "TAG,...", "Which of a SavedModel's graphs to use (default: serve)")
      ->delimiter(',');
  serve.add_flag("--batch", settings.batches, "Join the requests that wait into batches");
  serve.add_option("--batching", settings.batching_file, "The same, under these BatchingParameters")
      ->type_name("FILE");
  AddSeconds(
      serve, "--timeout", [&](double seconds) { settings.rest_timeout = seconds; }, 0,
      "The deadline of a REST request (default: 30; 0: none)");
  AddSeconds(
      serve, "--poll",
      [&](double seconds) { settings.folder_period = settings.models_file_period = seconds; }, 0,
      "How often to look for new versions and a changed --models (default: 1; 0: never)");
  AddModelLimits(serve, settings);
  const auto calibrate = [&](const std::vector<std::string>& assignments) {
    settings.read_samples = [assignments](std::vector<ModelPort> inputs) {
      for (ModelPort& input : inputs) {
        std::vector<int64_t>& dims = input.spec.shape.dims;
        if (!dims.empty() && dims[0] < 0) dims[0] = 1;
        Require(input.spec.shape.IsFullyKnown(), "--calibrate needs the sizes of the input '", input.name,
                "', which is ", input.spec.shape, "; put the samples in a warm-up file");
      }
      return ReadSamples(inputs, {}, assignments);
    };
  };
  serve
      .add_option_function<std::vector<std::string>>(
          "--calibrate", calibrate,
          "For int8: samples of an input, along the first axis (default: the warm-up file's)")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false)
      ->excludes(models);
}

void AddTaskFlags(CLI::App& serve, v1::ServerOptions& server) {
  CLI::Option* cluster =
      serve.add_option("--cluster", server.cluster, "A job and its tasks; repeat for each job")
          ->type_name("JOB=HOST:PORT,...");
  serve.add_option("--job", server.job, "This task's job, if there are several")
      ->type_name("JOB")
      ->needs(cluster);
  serve.add_option("--task", server.task, "This task's index in its job (default: 0)")
      ->type_name("N")
      ->needs(cluster);
  serve.add_flag_callback(
      "--no-shared-memory", [&] { server.shared_memory = false; },
      "Treat tasks on this host as those on others");
  serve
      .add_option(
          "--transport", server.transport,
          "What carries tensors to Runnel tasks on other hosts (default: tcp); ucx is for a trusted fabric")
      ->check(CLI::IsMember({"tcp", "grpc", "ucx"}));
  const auto add_time = [&](const char* flag, v1::ServerOptions::Seconds& time, double least,
                            const char* help) {
    AddSeconds(
        serve, flag, [&time](double seconds) { time = v1::ServerOptions::Seconds(seconds); }, least, help);
  };
  add_time("--peer-timeout", server.peer_timeout, 0.1, "When a silent peer counts as lost (default: 20)");
  add_time("--start-timeout", server.start_timeout, 0,
           "How long a session or a collective waits for a task to start (default: 1800; 0: for ever)");
  add_time("--idle-timeout", server.idle_timeout, 0,
           "When what a disconnected client left is freed (default: 86400; 0: never)");
}

void ServeWhatIsAsked(const CLI::App& serve, ServeArguments& arguments) {
  serving::ServerSettings& settings = arguments.models;
  const bool has_models = serve.count("MODEL") + serve.count("--models") > 0;
  for (const CLI::Option* flag : serve.get_options()) {
    Require(flag->count() == 0 || flag->get_group() != (has_models ? kTaskGroup : kModelGroup),
            flag->get_name(),
            has_models ? " is for a task of a cluster; leave it out, or the model"
                       : " is for a model server; name a MODEL");
  }
  if (!has_models) Serve(arguments);
  if (settings.models_file.empty()) {
    const std::string& path = settings.model_path;
    if (KindOfFile(path) != FileKind::kFolder)
      throw NotFound("'", path, "' is no folder; name a SavedModel's, or one that holds numbered versions");
    if (settings.model_name.empty()) settings.model_name = NameOf(FileSystemFor(path).Resolve(path));
    // Whoever types the command would rather be told than wait.
    settings.needs_versions = true;
  }
  settings.grpc_address = arguments.server.listen.empty() ? "127.0.0.1:8500" : arguments.server.listen;
  settings.batches |= !settings.batching_file.empty();
  ServeModels(arguments, true);
}

// What TensorFlow Serving's flags say in other terms than the settings do.
struct StandInFlags {
  int port = 8500;
  int rest_port = 0;
  int64_t rest_timeout_ms = 30'000;
  int64_t retry_micros = 60'000'000;
  int session_threads = 0;
  bool uses_alts = false;
};

void AddStandInFlags(CLI::App& app, ServeArguments& arguments, StandInFlags& flags) {
  serving::ServerSettings& settings = arguments.models;
  settings.model_name = "default";
  const CLI::Validator port = CLI::Range(0, 65535).description("");
  app.add_option("--port", flags.port, "For gRPC, on every interface (default: 8500; 0: none)")->check(port);
  app.add_option("--rest_api_port", flags.rest_port, "For REST, on every interface (default: none)")
      ->check(port);
  app.add_option("--grpc_socket_path", settings.socket_path, "A Unix socket for gRPC");
  app.add_option("--grpc_channel_arguments", settings.grpc_arguments, "NAME=VALUE,... for gRPC")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all();
  app.add_option("--rest_api_timeout_in_ms", flags.rest_timeout_ms,
                 "The deadline of a REST request (default: 30000)")
      ->check(CLI::Range(INT32_MIN, INT32_MAX).description(""));
  app.add_flag("--rest_api_enable_cors_support", settings.allows_cors, "Let any web page read the replies");
  app.add_option("--ssl_config_file", settings.ssl_file, "An SSLConfig, for gRPC");
  app.add_flag("--use_alts_credentials", flags.uses_alts, "Not supported, and refused");
  app.add_option("--monitoring_config_file", settings.monitoring_file, "A MonitoringConfig");
  app.add_flag("--enable_profiler", settings.has_profiler, "Answer TensorBoard's profiler (default: true)");
  app.add_option("--model_name", settings.model_name, "The name of the one model (default: default)");
  app.add_option("--model_base_path", settings.model_path, "The folder of its versions");
  app.add_option("--model_config_file", settings.models_file, "A ModelServerConfig, in place of those two");
  app.add_option("--model_config_file_poll_wait_seconds", settings.models_file_period,
                 "How often it is read again (default: never)");
  app.add_option("--file_system_poll_wait_seconds", settings.folder_period,
                 "How often folders are listed (default: 1; 0: once)");
  app.add_option("--max_num_load_retries", settings.most_retries,
                 "For a version that failed and has not changed (default: 5)");
  app.add_option("--load_retry_interval_micros", flags.retry_micros,
                 "The time between those (default: a minute)");
  app.add_flag("--allow_version_labels_for_unavailable_models", settings.allows_labels_for_unavailable,
               "Let a new label name a version that is not loaded");
  app.add_option("--saved_model_tags", settings.tags, "Which graph to use (default: serve)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all();
  app.add_flag("--enable_model_warmup", settings.warms_up,
               "Run a version before it takes traffic (default: true)");
  app.add_option("--num_request_iterations_for_warmup", settings.warm_up_rounds,
                 "How often each warm-up request is run (default: 1)");
  app.add_flag("--enable_batching", settings.batches, "Join requests into batches");
  app.add_option("--batching_parameters_file", settings.batching_file, "BatchingParameters");
  app.add_flag("--enable_per_model_batching_parameters", settings.batches_by_model,
               "Use each version's batching_params.pbtxt");
  app.add_option("--tensorflow_session_config_file", arguments.config, kConfigHelp);
  app.add_option("--tensorflow_intra_op_parallelism", settings.intra_op_threads,
                 "How many threads share a kernel");
  app.add_option("--tensorflow_inter_op_parallelism", settings.inter_op_threads,
                 "How many requests run at once");
  app.add_option("--tensorflow_session_parallelism", flags.session_threads, "Both of those");
  app.add_option("--platform_config_file", settings.platform_file,
                 "A PlatformConfigMap, in place of the flags for sessions, batching and warm-up");
  app.add_option("--mixed_precision", settings.precision, "As --precision");
  app.add_flag("--enable_signature_method_name_check", settings.checks_methods,
               "Make Classify and Regress check a signature's method_name");
  app.add_flag("--enable_serialization_as_tensor_content", settings.replies_as_content,
               "Reply in tensor_content");
}

// Such as a flag for GPUs or for TensorFlow's thread pools. One that may be meant to protect the server must
// not be passed over.
void NoteIdleFlags(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const std::string name = serving::Printable(word.substr(0, word.find('=')));
    const std::string lower = absl::AsciiStrToLower(name);
    for (const char* sign : {"ssl", "tls", "alts", "auth", "cert", "cred", "secur", "token", "allow", "deny"})
      Require(!name.starts_with('-') || lower.find(sign) == std::string::npos, "there is no flag ", name,
              ", and it sounds like protection; see --help");
    LogWarningOnce(Cat(name, " has no effect in Runnel"));
  }
}

}  // namespace

void AddServe(CLI::App& app, ServeArguments& arguments) {
  CLI::App& serve = *app.add_subcommand(
      "serve", "Serve models over REST and gRPC, or serve as one task of a TensorFlow cluster");
  serve
      .add_option("MODEL", arguments.models.model_path,
                  "A SavedModel folder, or a folder of numbered versions")
      ->type_name("");
  serve
      .add_option("--listen", arguments.server.listen,
                  "Where to listen for gRPC (default: 127.0.0.1:8500, or a task's address in the cluster)")
      ->type_name("HOST:PORT");
  serve.add_option("--config", arguments.config, kConfigHelp)->type_name("FILE");
  AddProcessFlags(serve, arguments);
  serve.option_defaults()->group(kModelGroup);
  AddModelServerFlags(serve, arguments.models);
  serve.option_defaults()->group(kTaskGroup);
  AddTaskFlags(serve, arguments.server);
  serve.footer(
      Cat("With no model, it is a master, worker or parameter server. Without --cluster, the cluster and "
          "task come\n",
          "from TF_CONFIG. With neither, the cluster is ", v1::kLocalCluster,
          ". Without TLS or --allow-from, only\n",
          "the cluster's hosts may call a task, and on this host only this user and root.\n\n",
          "Example:\n  runnel serve my_model\n  runnel serve --cluster chief=10.0.0.1:2222 --cluster "
          "ps=10.0.0.2:2222 --job ps"));
  serve.callback([&] { ServeWhatIsAsked(serve, arguments); });
}

int ModelServerMain(int argc, char** argv) {
  CLI::App app(
      "Runnel's model server, under TensorFlow Serving's flags. Its others are accepted, and have no effect.",
      "tensorflow_model_server");
  ServeArguments arguments;
  serving::ServerSettings& settings = arguments.models;
  StandInFlags flags;
  app.set_version_flag("--version", Cat("TensorFlow ModelServer: Runnel ", v1::Version()));
  app.allow_extras()->option_defaults()->take_last();
  AddStandInFlags(app, arguments, flags);
  app.option_defaults()->group("Runnel's own");
  AddProcessFlags(app, arguments);
  AddModelLimits(app, settings);
  // Scripts write --flag=$UNSET, which would take the next word for its value.
  std::vector<char*> words(argv, argv + argc);
  std::erase_if(words, [](std::string_view word) {
    return word.starts_with("--") && word.find('=') == word.size() - 1;
  });
  CLI11_PARSE(app, static_cast<int>(words.size()), words.data());
  if (arguments.log_format == "json") LogAsJson();
  if (flags.uses_alts) throw Unimplemented("--use_alts_credentials is not supported; use --ssl_config_file");
  NoteIdleFlags(app.remaining());
  if (flags.port != 0) settings.grpc_address = Cat("0.0.0.0:", flags.port);
  if (flags.rest_port != 0) settings.http_address = Cat("0.0.0.0:", flags.rest_port);
  settings.rest_timeout = static_cast<double>(flags.rest_timeout_ms) / 1e3;
  settings.retry_period = static_cast<double>(std::max<int64_t>(flags.retry_micros, 0)) / 1e6;
  if (flags.session_threads > 0)
    settings.intra_op_threads = settings.inter_op_threads = flags.session_threads;
  ServeModels(arguments, false);
}

}  // namespace runnel
