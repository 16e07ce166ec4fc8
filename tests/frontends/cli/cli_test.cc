#include <gmock/gmock.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "base/files.h"
#include "formats/npy.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

using ::testing::HasSubstr;

constexpr char kLaunch[] = "launch --ps 1 --workers 2 -- '" RUNNEL_PROGRAM "' ";

// ThreadSanitizer starts one of its own along with a program's second.
#ifdef __SANITIZE_THREAD__
constexpr int kSanitizerThreads = 1;
#else
constexpr int kSanitizerThreads = 0;
#endif

// Runs the program in a copy of the example's folder.
class Cli : public ::testing::Test {
 protected:
  Cli() { std::filesystem::copy(RUNNEL_EXAMPLE, folder.path(), std::filesystem::copy_options::recursive); }

  std::string Run(const std::string& arguments, int expected_status = 0) {
    const int status = std::system(
        Cat("cd '", folder.path(), "' && '" RUNNEL_PROGRAM "' ", arguments, " >said 2>&1").c_str());
    std::string said = ReadFile(folder / "said");
    EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == expected_status) << arguments << "\n" << said;
    return said;
  }

  TemporaryFolder folder;
};

TEST_F(Cli, GivesStocksAnswers) {
  WriteFileAtomically(folder / "plain.pbtxt",
                      "graph_options { optimizer_options { opt_level: L0 } rewrite_options { "
                      "disable_meta_optimizer: true } }");
  for (const char* command : {"run", "run --config plain.pbtxt", "bench --seconds 0"}) {
    std::filesystem::remove(folder / "p.npy");
    Run(Cat(command, " model --input images=images.npy --output probabilities=p.npy"));
    EXPECT_TRUE(TensorsMatch(ReadNpy(folder / "p.npy"), ReadNpy(folder / "probabilities.npy"))) << command;
  }
  EXPECT_THAT(Run("run model --input images=images.npy"), HasSubstr("digit: int64[8] [3 1 4 1 5 9 2 6]"));
}

TEST_F(Cli, TakesValuesWithNoFiles) {
  WriteFileAtomically(folder / "sum.pbtxt", R"(
    node { name: 'a' op: 'Placeholder' attr { key: 'dtype' value { type: DT_INT32 } } }
    node { name: 'b' op: 'Placeholder' attr { key: 'dtype' value { type: DT_INT32 } } }
    node { name: 'sum' op: 'Add' input: 'a' input: 'b' attr { key: 'T' value { type: DT_INT32 } } })");
  const std::string run = "run sum.pbtxt --json --output sum ";
  const std::string said = Run(run + "--input 'a=[1, 2]' --input b=10");
  EXPECT_THAT(said, ::testing::ContainsRegex("^\\{\"sum\": ?\\[11, ?12\\]\\}"));
  EXPECT_EQ(Run(run + R"(--input '{"a": [1, 2], "b": 10}')"), said);
  for (const std::string file : {"both.npz", "both.json"}) {
    Run("run sum.pbtxt --input 'a=[1, 2]' --input b=10 --output a --output b --output " + file);
    EXPECT_EQ(Run(Cat(run, "--input ", file)), said);
    EXPECT_EQ(Run(Cat(run, "--input - <", file)), said);
    EXPECT_THAT(Run(Cat(run, "--input sum=", file), 1), HasSubstr("holds no value named 'sum'"));
  }
  WriteNpy(folder / "wide.npy", I64({2}, {1, 2}));
  EXPECT_EQ(Run(run + "--input a=wide.npy --input b=10"), said);
  WriteNpy(folder / "wide.npy", I64({1}, {int64_t{1} << 40}));
  for (const char* value : {"wide.npy", "1.5", "'[1,'", "'[[1], 2]'"})
    Run(Cat(run, "--input b=1 --input a=", value), 1);
  EXPECT_THAT(Run(run + "--input 1", 1), HasSubstr("write --input NAME=VALUE"));
  EXPECT_THAT(Run("bench model --seconds 0"), HasSubstr("drew images as float[1,16,16,1]"));
}

TEST_F(Cli, ChecksThatAModelCanRun) {
  EXPECT_THAT(Run("inspect model --check --json"), HasSubstr("\"can_run\":true"));
  WriteFileAtomically(folder / "odd.pbtxt", "node { name: 'a' op: 'NoSuchOp' }");
  Run("inspect odd.pbtxt");
  EXPECT_THAT(Run("inspect odd.pbtxt --check --json", 1), HasSubstr("\"missing_ops\":[\"NoSuchOp\"]"));
}

TEST_F(Cli, FeedsFilesAsStrings) {
  WriteFileAtomically(folder / "text.pbtxt", R"(
    node { name: 'any' op: 'Placeholder' attr { key: 'dtype' value { type: DT_STRING } } }
    node { name: 'rows' op: 'Placeholder' attr { key: 'dtype' value { type: DT_STRING } }
           attr { key: 'shape' value { shape { dim { size: -1 } dim { size: 1 } } } } })");
  WriteFileAtomically(folder / "a", std::string("a\0\r\n", 4));
  WriteFileAtomically(folder / "b", "");
  EXPECT_EQ(Run("run text.pbtxt --input-bytes any=a --output any"), "any: string[] \"a\\000\\r\\n\"\n");
  EXPECT_THAT(Run("run text.pbtxt --input-bytes rows=a --input-bytes rows=b --output rows"),
              HasSubstr("string[2,1]"));

  WriteFileAtomically(folder / "b", std::string("b\0", 2));
  EXPECT_THAT(Run("run text.pbtxt --input-bytes any=b --output any=cut.npy", 1), HasSubstr("--output-bytes"));
  EXPECT_EQ(Run("run text.pbtxt --input-bytes any=b --output-bytes any=whole"), "");
  const std::string batch = "run text.pbtxt --input-bytes rows=a --input-bytes rows=b --output-bytes rows=";
  EXPECT_THAT(Run(batch + "one", 1), HasSubstr("put {} in the name"));
  Run(batch + "'row{}'");
  for (const auto& [copy, source] : {std::pair{"whole", "b"}, {"row0", "a"}, {"row1", "b"}})
    EXPECT_EQ(ReadFile(folder / copy), ReadFile(folder / source));
}

TEST_F(Cli, TakesFileUrlsAndRefusesOtherSchemes) {
  const std::string here = "file://" + folder.path();
  Run(Cat("run ", here, "/model --input images=", here, "/images.npy --output probabilities=", here,
          "/p.npy"));
  EXPECT_TRUE(TensorsMatch(ReadNpy(folder / "p.npy"), ReadNpy(folder / "probabilities.npy")));
  const std::string train =
      Cat(kLaunch, "train training.meta --init init --step train --steps 1 --output loss --save ");
  Run(train + here + "/saved/m");
  EXPECT_TRUE(FileExists(folder / "saved/m.index"));
  const std::string run = "run model --input images=images.npy ";
  for (const std::string& command : std::vector<std::string>{
           "inspect ", "run model --input images=", run + "--output digit=", run + "--trace ",
           run + "--config ", run + "--checkpoint ", "optimize model --save ", "optimize model --dot ",
           "serve --allow-path ", train}) {
    EXPECT_THAT(Run(command + "nosuch://bucket/m", 1), HasSubstr("scheme 'nosuch'"));
  }
  EXPECT_FALSE(FileExists(folder / "nosuch:"));
}

TEST_F(Cli, InspectsAndProfiles) {
  EXPECT_THAT(Run("inspect model"), HasSubstr("images: float[?,16,16,1]"));
  EXPECT_THAT(Run("bench model --input images=images.npy --seconds 0 --profile"), HasSubstr("Softmax"));
  EXPECT_THAT(Run("bench model --input images=images.npy --seconds 0 --json"), HasSubstr("\"median_ms\":"));
}

TEST_F(Cli, TransfersAModelAndRunsTheTables) {
  const std::string said = Run("transfer model --input images=images.npy --destination nop --save d.gti");
  EXPECT_THAT(said, ::testing::ContainsRegex("Conv2D \\(2\\).*weights +[0-9]+ bytes.*arena +[0-9]+ bytes"));
  EXPECT_EQ(Run("inspect d.gti"), said);
  const std::string run = "run d.gti --input images=images.npy --output digit";
  EXPECT_EQ(Run(run + " --device cpu"), "digit: int64[1,1,1,8] [[[[3 1 4 1 5 9 2 6]]]]\n");
  EXPECT_THAT(Run(run), HasSubstr("[0 0 0 0 0 0 0 0]"));
  EXPECT_THAT(Run("transfer model --shape images=2,16,16,1 --quantize --calibrate images=images.npy"),
              HasSubstr("on the calibration samples (4)"));
  for (const auto& [arguments, phrase] : std::vector<std::pair<std::string, std::string>>{
           {"transfer model", "--shape images=SIZES"},
           {"transfer model --shape images=1,8,8,1", "must have shape [?,16,16,1]"},
           {"transfer model --shape images=1,16,16,1 --quantize", "needs samples of the input 'images'"},
           {"transfer model --input images=images.npy --quantize --calibrate images=probabilities.npy",
            "does not hold samples"},
           {"run d.gti", "d.gti: the tables need 'images'"},
           {"run d.gti --input images=probabilities.npy", "must have shape [8,16,16,1]"},
           {run + " --output digits", "no output named 'digits'"},
           {run + " --signature s", "takes no --tags"},
           {"run model --input images=images.npy --device nop", "a dry run of tables"}}) {
    EXPECT_THAT(Run(arguments, 1), HasSubstr(phrase));
  }
}

TEST_F(Cli, RunsOnHexagonOrSaysWhatToInstall) {
  const std::string run = "run model --input images=images.npy --output digit --device hexagon";
  EXPECT_EQ(std::system(Cat("cd '", folder.path(), "' && PATH=. '" RUNNEL_PROGRAM "' ", run,
                            " 2>&1 | grep -q qemu-user")
                            .c_str()),
            0);
#ifdef RUNNEL_HEXAGON_PROGRAM
  WriteFileAtomically(folder / "log.pbtxt", "log_device_placement: true");
  EXPECT_THAT(Run(run + " --config log.pbtxt"),
              ::testing::AllOf(HasSubstr("(Conv2D): /job:localhost/replica:0/task:0/device:HEXAGON:0"),
                               HasSubstr("[3 1 4 1 5 9 2 6]")));
  EXPECT_LT(std::filesystem::file_size(RUNNEL_HEXAGON_PROGRAM), 100'000);
  EXPECT_EQ(std::system(Cat("cd '", folder.path(),
                            "' && RUNNEL='" RUNNEL_PROGRAM "' '" RUNNEL_EXAMPLE "/../bare/build.sh' >said")
                            .c_str()),
            0);
  EXPECT_THAT(ReadFile(folder / "said"), ::testing::EndsWith("\n31415926\n"));
#endif
}

TEST_F(Cli, FreezesAndOptimisesAModel) {
  const std::string said = Run("optimize model --output probabilities --save frozen.pbtxt --dot frozen.dot");
  EXPECT_THAT(said, ::testing::ContainsRegex("constfold +1 +[0-9]+ +[0-9]+"));
  const auto tensor = [&](const std::string& label) {
    const size_t start = said.find(label) + label.size();
    return said.substr(start, said.find('\n', start) - start);
  };
  Run(Cat("run frozen.pbtxt --input ", tensor("input  images: "), "=images.npy --output ",
          tensor("output probabilities: "), "=p.npy"));
  EXPECT_TRUE(TensorsMatch(ReadNpy(folder / "p.npy"), ReadNpy(folder / "probabilities.npy")));
  EXPECT_THAT(ReadFile(folder / "frozen.dot"), HasSubstr("Softmax"));
  EXPECT_THAT(Run("optimize model --stop-after 2"), HasSubstr("Stopped after patch 2: "));
  WriteFileAtomically(folder / "odd.pbtxt", "graph_options { rewrite_options { optimizers: 'magic' } }");
  EXPECT_THAT(Run("optimize model --config odd.pbtxt"),
              HasSubstr("no pass 'magic', so it is skipped; the passes are pruning"));
  EXPECT_THAT(Run("optimize model --save images.npy/frozen.pb", 1), HasSubstr("images.npy/frozen.pb"));
}

TEST_F(Cli, OptimizeInlinesOnlyBodiesWhoseOpsItKnows) {
  for (const std::string op : {"Switch", "Mystery"}) {
    WriteFileAtomically(folder / "call.pbtxt", Cat(R"(
      node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_BOOL } } }
      node { name: 'y' op: 'second' input: 'x' }
      library { function {
        signature { name: 'second' input_arg { name: 'a' type: DT_BOOL } output_arg { name: 'b' type: DT_BOOL } }
        node_def { name: 'pair' input: 'a' input: 'a' attr { key: 'T' value { type: DT_BOOL } } op: ')",
                                                   op, R"(' }
        ret { key: 'b' value: 'pair:output_true:0' } } })"));
    const std::string said = Run("optimize call.pbtxt --output y --save saved.pbtxt");
    EXPECT_EQ(said.find("calls are not inlined") != std::string::npos, op == "Mystery") << said;
    EXPECT_THAT(ReadFile(folder / "saved.pbtxt"),
                HasSubstr(op == "Switch" ? "pair:1" : "pair:output_true:0"));
  }
}

TEST_F(Cli, TrainsOnALaunchedClusterAndRunsTheResult) {
  const std::string said =
      Run(Cat(kLaunch, "train training.meta --init init --step train --steps 200 --output loss=loss.npy ",
              "--save out/digits --trace trace.json"));
  for (const char* phrase : {"[ps:0] ", "[worker:1] ", "step 200/200  loss", "is stopping"})
    EXPECT_THAT(said, HasSubstr(phrase));
  EXPECT_LT(ReadNpy(folder / "loss.npy").scalar<float>(), 1);
  for (const char* phrase : {"worker:1", "Conv2D", R"("ph":"f")"}) {
    EXPECT_THAT(ReadFile(folder / "trace.json"), HasSubstr(phrase));
  }
  const std::string run =
      "run training.meta --checkpoint out/digits --input images=images.npy --output digit=";
  Run(run + "here.npy");
  Run(Cat(kLaunch, run, "there.npy"));
  EXPECT_TRUE(TensorsMatch(ReadNpy(folder / "here.npy"), ReadNpy(folder / "there.npy")));
}

TEST_F(Cli, LaunchesAndReportsOnACluster) {
  EXPECT_THAT(Run(Cat(kLaunch, "status")),
              ::testing::ContainsRegex("task:1 +127.0.0.1:[0-9]+ +0 +[0-9.]+ +0 "));
  EXPECT_THAT(Run(Cat(kLaunch, "bench model --input images=images.npy --seconds 0 --profile")),
              HasSubstr("Softmax"));
  EXPECT_THAT(Run("launch --workers 2 --each-worker -- printenv TF_CONFIG"),
              ::testing::ContainsRegex(R"(\[client:1\] [^\[]*\[[^[]*"index":1,"type":"worker")"));
  EXPECT_THAT(Run("launch -- ./absent", 127), HasSubstr("cannot run './absent'"));
  EXPECT_THAT(Run("launch --config images.npy -- true", 1), HasSubstr("worker:0 ended early"));
  EXPECT_THAT(Run("launch -- sh -c 'kill $PPID; exec sleep 60'", 143), HasSubstr("is stopping on SIGTERM"));

  Run("launch -- sh -c 'printf %s $RUNNEL_TARGET >target; exit 3'", 3);
  EXPECT_THAT(Run("status " + ReadFile(folder / "target"), 1), HasSubstr("nothing answers at 127.0.0.1:"));
}

// Once a large op has run, the program prints more than a pipe holds, and so waits to be looked at.
TEST_F(Cli, HasTheThreadsThatItIsAskedFor) {
  WriteFileAtomically(folder / "threads.pbtxt", R"(
    node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
    node { name: 'work' op: 'Exp' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }
    node { name: 'long' op: 'Placeholder' attr { key: 'dtype' value { type: DT_STRING } } }
    node { name: 'text' op: 'Identity' input: ['long', '^work'] attr { key: 'T' value { type: DT_STRING } } })");
  WriteNpy(folder / "x.npy", Tensor::Zeros(DType::kFloat, {1 << 21}));
  WriteNpy(folder / "long.npy", Tensor::Scalar(std::string(1 << 21, 'a')));
  const std::vector<std::tuple<std::string, std::string, int>> cases = {
      {"intra_op_parallelism_threads: 1 inter_op_parallelism_threads: -1", "", 1},
      {"intra_op_parallelism_threads: 3 experimental { use_numa_affinity: true }", "", 3 + kSanitizerThreads},
      {"", "--threads 1", 1},
      {"experimental { disable_thread_spinning: true coordination_service: 'retired' "
       "fetch_remote_devices_in_multi_client: true }",
       "--threads 4", 4 + kSanitizerThreads},
  };
  for (const auto& [config, flags, threads] : cases) {
    WriteFileAtomically(folder / "config.pbtxt", config);
    const std::unique_ptr<FILE, int (*)(FILE*)> output(
        popen(
            Cat("cd '", folder.path(), "' && echo $$ && exec '" RUNNEL_PROGRAM "' run threads.pbtxt ", flags,
                " --config config.pbtxt --input x=x.npy --input long=long.npy --output text --output "
                "work=y.npy")
                .c_str(),
            "r"),
        pclose);
    int process = 0;
    ASSERT_EQ(std::fscanf(output.get(), "%d text", &process), 1);
    std::ostringstream facts;
    facts << std::ifstream(Cat("/proc/", process, "/status")).rdbuf();
    EXPECT_TRUE(facts.str().find(Cat("Threads:\t", threads, "\n")) != std::string::npos) << config << flags;
  }
}

TEST_F(Cli, SaysWhatIsWrongInOneMessage) {
  const std::string model = ReadFile(folder / "model/saved_model.pb");
  std::filesystem::create_directory(folder / "cut");
  WriteFileAtomically(folder / "cut/saved_model.pb", model.substr(0, model.size() / 2));
  std::filesystem::copy(folder / "model", folder / "damaged", std::filesystem::copy_options::recursive);
  const std::string weights_path = folder / "damaged/variables/variables.data-00000-of-00001";
  std::string weights = ReadFile(weights_path);
  weights[100] ^= 1;
  WriteFileAtomically(weights_path, weights);
  WriteNpy(folder / "complex.npy", Tensor::Zeros(DType::kComplex64, {1, 16, 16, 1}));
  WriteNpy(folder / "small.npy", Tensor::Zeros(DType::kFloat, {1, 8, 8, 1}));
  WriteFileAtomically(folder / "odd.pbtxt",
                      "node { name: 'a' op: 'First' } node { name: 'b' op: 'Second' input: 'a' }");
  WriteFileAtomically(folder / "single.pbtxt", "experimental { executor_type: 'SINGLE_THREADED_EXECUTOR' }");
  WriteFileAtomically(folder / "ref.pbtxt",
                      "node { name: 'v' op: 'VariableV2' attr { key: 'dtype' value { type: DT_FLOAT } } }");
  WriteFileAtomically(folder / "no_cpu.pbtxt", "device_count { key: 'CPU' value: 0 }");

  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {"run ref.pbtxt --output v --config single.pbtxt", {"node 'v'", "UNIMPLEMENTED"}},
      {"serve --config no_cpu.pbtxt", {"device_count"}},
      {"status 127.0.0.1:1", {"grpc://HOST:PORT"}},
      {"train training.meta --step train --steps 1", {"--target"}},
      {"run absent", {"absent", "NOT_FOUND"}},
      {"run cut", {"cut/saved_model.pb"}},
      {"run images.npy", {"images.npy"}},
      {"run damaged --input images=images.npy", {"checksum", "damaged/variables"}},
      {"run model", {"need 'images'"}},
      {"run model --input images=complex.npy", {"complex.npy", "float32", "complex64"}},
      {"run model --input images=small.npy", {"small.npy", "[?,16,16,1]", "[1,8,8,1]"}},
      {"run model --input images=images.npy --output digits", {"'digits'", "'digit'"}},
      {"run model --signature absent", {"serving_default"}},
      {"run odd.pbtxt --output b", {"First", "Second", "UNIMPLEMENTED"}},
  };
  for (const auto& [arguments, phrases] : cases) {
    const std::string said = Run(arguments, 1);
    EXPECT_EQ(said.rfind("runnel: "), 0) << said;
    for (const std::string& phrase : phrases) EXPECT_THAT(said, HasSubstr(phrase));
  }
}

}  // namespace
}  // namespace runnel::test
