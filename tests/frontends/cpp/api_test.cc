#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "runnel/runnel.h"
#include "support/process_use.h"

namespace runnel {
namespace {

using ::testing::ElementsAre;

constexpr char kModel[] = RUNNEL_EXAMPLE "/model";

::testing::AssertionResult Failed(const Status& status, Code code, const std::string& part) {
  if (status.code() == code && status.message().find(part) != std::string::npos)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << status.ToString();
}

template <class T>
std::vector<T> Elements(const Result<Tensors>& outputs, const std::string& name) {
  EXPECT_TRUE(outputs) << outputs.status().ToString();
  if (!outputs) return {};
  const Result<std::span<const T>> values = outputs->at(name).values<T>();
  return values ? std::vector<T>(values->begin(), values->end()) : std::vector<T>();
}

std::future<Result<Tensors>> Start(const Model& model, Tensors inputs, const RunOptions& options) {
  const auto promise = std::make_shared<std::promise<Result<Tensors>>>();
  const auto done = [promise](Result<Tensors> outputs) { promise->set_value(std::move(outputs)); };
  EXPECT_TRUE(model.Start(std::move(inputs), done, options).ok());
  return promise->get_future();
}

class Api : public ::testing::Test {
 protected:
  Api() { std::filesystem::create_directories(folder); }
  ~Api() override { std::filesystem::remove_all(folder); }

  std::string GraphFile(const std::string& text) const {
    std::ofstream(folder + "/graph.pbtxt") << text;
    return folder + "/graph.pbtxt";
  }
  static void ExpectDigits(const Result<Tensors>& outputs) {
    EXPECT_THAT(Elements<int64_t>(outputs, "digit"), ElementsAre(3, 1, 4, 1, 5, 9, 2, 6));
  }

  const std::string folder = ::testing::TempDir() + "runnel_api_" + std::to_string(getpid());
  std::vector<float> pixels = test::ReadFloats(RUNNEL_EXAMPLE "/images.npy", 2048);
  const Tensors images = {{"images", Tensor::View(pixels, {8, 16, 16, 1})}};
};

TEST_F(Api, ATensorViewsOrCopies) {
  EXPECT_EQ(images.at("images").bytes().data(), static_cast<void*>(pixels.data()));
  const Tensor copy = Tensor::Copy(std::vector<int>{1, 2, 3, 4}, {2, 2});
  EXPECT_EQ(copy.ToString(), "int32[2,2] [[1 2] [3 4]]");
  EXPECT_THAT(copy.shape(), ElementsAre(2, 2));
  EXPECT_TRUE(Failed(copy.values<float>().status(), Code::kInvalidArgument, "int32"));
  const Tensor texts = Tensor::Strings({"a", ""}, {2});
  EXPECT_THAT(*texts.values<std::string>(), ElementsAre("a", ""));

  const std::span bytes = std::as_bytes(std::span(pixels));
  const std::byte two[] = {std::byte{2}};
  for (const Tensor& bad :
       {Tensor(), Tensor::View(pixels, {3}), Tensor::View(pixels, {-1}), Tensor::Strings({"a"}, {2}),
        Tensor::ViewBytes(DType::kFloat, bytes.subspan(1, 4), {}),
        Tensor::CopyBytes(DType::kString, bytes, {1}), Tensor::CopyBytes(DType::kBool, two, {}),
        Tensor::CopyBytes(static_cast<DType>(99), bytes, {})}) {
    EXPECT_EQ(bad.status().code(), Code::kInvalidArgument) << bad.ToString();
    EXPECT_EQ(bad.dtype(), DType::kInvalid);
  }
}

TEST_F(Api, AModelDeclaresItsSignatureAndGivesStocksAnswers) {
  const auto signatures = ReadSignatures(kModel);
  ASSERT_TRUE(signatures);
  const TensorSpec& input = signatures->at("serving_default").inputs.at(0);
  EXPECT_EQ(input.name, "images");
  EXPECT_EQ(ToString(input.dtype), "float");
  EXPECT_EQ(input.shape, (Tensor::Shape{-1, 16, 16, 1}));

  const Result<Model> model = Model::Load(kModel, {.outputs = {"probabilities"}});
  ASSERT_TRUE(model) << model.status().ToString();
  EXPECT_EQ(model->signature().outputs.size(), 1);
  std::string step_stats;
  EXPECT_THAT(Elements<float>(model->Run(images, &step_stats), "probabilities"),
              ::testing::Pointwise(::testing::FloatNear(1e-5),
                                   test::ReadFloats(RUNNEL_EXAMPLE "/probabilities.npy", 80)));
  EXPECT_THAT(step_stats, ::testing::HasSubstr("Softmax"));
  EXPECT_THAT(Version(), ::testing::MatchesRegex("[0-9]+[.][0-9]+[.][0-9]+"));
  EXPECT_STRNE(VectorInstructions(), "");
}

TEST_F(Api, BadCallsGiveAStatus) {
  EXPECT_TRUE(Failed(Model::Load("nowhere").status(), Code::kNotFound, "nowhere"));
  EXPECT_TRUE(Failed(Model::Load(kModel, {.outputs = {"digits"}}).status(), Code::kNotFound, "digit"));
  EXPECT_TRUE(Failed(Model::Load(kModel, {.config = "nonsense"}).status(), Code::kInvalidArgument, "config"));
  EXPECT_TRUE(Failed(Model::Load(kModel, {.device = "abacus"}).status(), Code::kInvalidArgument, "abacus"));
  EXPECT_TRUE(Failed(Server::Start({.cluster = {"ps"}}).status(), Code::kInvalidArgument, "ps"));

  Result<Model> model = Model::Load(kModel);
  Result<Session> session = Session::Open(kModel);
  ASSERT_TRUE(model && session);
  const std::pair<Tensors, const char*> cases[] = {
      {{}, "images"},
      {{{"images", Tensor()}}, "null"},
      {{{"images", Tensor::Strings({""}, {})}}, "string"},
      {{{"images", Tensor::View(pixels, {5})}}, "images"},
      {{{"images", images.at("images")}, {"more", images.at("images")}}, "more"},
  };
  for (const auto& [inputs, part] : cases) {
    EXPECT_THAT(model->Run(inputs).status().message(), ::testing::HasSubstr(part));
    EXPECT_THAT(session->Run(inputs, {"digit"}).status().message(), ::testing::HasSubstr(part));
  }

  const Result<Tensors> kept = model->Run(images);
  model->Close();
  ExpectDigits(kept);
  EXPECT_TRUE(Failed(model->Run(images).status(), Code::kCancelled, "closed"));
  EXPECT_TRUE(session->Close().ok());
  EXPECT_TRUE(Failed(session->Run(images, {"digit"}).status(), Code::kCancelled, "closed"));
}

TEST_F(Api, ThreadsRunAModelUntilItIsClosed) {
  Result<Model> model = Model::Load(kModel);
  ASSERT_TRUE(model);
  std::atomic<int> steps = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int step = 0; step < 1000; ++step) {
        const Result<Tensors> outputs = model->Run(images);
        if (outputs.status().code() == Code::kCancelled) return;
        ExpectDigits(outputs);
        if (++steps == 200) model->Close();
      }
      ADD_FAILURE() << "the model was never closed";
    });
  }
}

TEST_F(Api, SignaturesShareTheirVariables) {
  const Tensors two = {{"delta", Tensor::Copy(std::vector<float>{2}, {})}};
  for (const char* chosen : {"", "get", "add"}) {
    const Result<Model> model = Model::Load(RUNNEL_COUNTER, {.signature = chosen});
    ASSERT_TRUE(model) << model.status().ToString();
    EXPECT_EQ(model->signatures().size(), 4);
    EXPECT_EQ(model->signatures().at("add").inputs.at(0).name, "delta");
    for (const float count : {1.0F, 3.0F, 5.0F}) {
      EXPECT_THAT(Elements<float>(model->Run({}, {.signature = "get"}), "count"), ElementsAre(count));
      EXPECT_THAT(Elements<float>(model->Run(two, {.signature = "add"}), "count"), ElementsAre(count + 2));
    }
    EXPECT_TRUE(Failed(model->Run({}, {.signature = "broken"}).status(), Code::kUnimplemented, "NoSuchOp"));
    EXPECT_TRUE(Failed(model->Run({}, {.signature = "gett"}).status(), Code::kNotFound, "'get'"));
  }
  EXPECT_TRUE(Failed(Model::Load(RUNNEL_COUNTER)->Run({}).status(), Code::kInvalidArgument, "no default"));
  const Result<Model> narrowed = Model::Load(RUNNEL_COUNTER, {.outputs = {"get"}});
  EXPECT_TRUE(Failed(narrowed->Run(two, {.signature = "add"}).status(), Code::kNotFound, "`outputs`"));
}

TEST_F(Api, AStartedRunHoldsNoThreadAndEndsWhenItIsStoppedOrLate) {
  Result<Model> model = Model::Load(RUNNEL_COUNTER);
  ASSERT_TRUE(model);
  const std::stop_source source;
  std::vector<std::future<Result<Tensors>>> waiting(200);
  for (auto& run : waiting) run = Start(*model, {}, {.signature = "wait", .stop = source.get_token()});
  EXPECT_THAT(Elements<float>(Start(*model, {}, {.signature = "get"}).get(), "count"), ElementsAre(1));
  EXPECT_TRUE(
      Failed(Start(*model, {}, {.signature = "add"}).get().status(), Code::kInvalidArgument, "delta"));
  const RunOptions brief{.signature = "wait", .timeout = std::chrono::milliseconds(5)};
  EXPECT_EQ(Start(*model, {}, brief).get().status().code(), Code::kDeadlineExceeded);
  EXPECT_EQ(model->Run({}, brief).status().code(), Code::kDeadlineExceeded);
  EXPECT_EQ(waiting[0].wait_for(std::chrono::seconds(0)), std::future_status::timeout);

  model->Close();
  EXPECT_EQ(model->Start({}, [](const auto& /*outputs*/) { ADD_FAILURE(); }).code(), Code::kCancelled);
  source.request_stop();
  for (auto& run : waiting) EXPECT_TRUE(Failed(run.get().status(), Code::kCancelled, "caller"));
  EXPECT_EQ(Model::Load(kModel)->Run(images, {.stop = source.get_token()}).status().code(), Code::kCancelled);
  ExpectDigits(Start(*Model::Load(kModel), images, {}).get());
}

TEST_F(Api, ACancellerEndsItsThreadsStepsWhileItLives) {
  const Result<Model> model = Model::Load(RUNNEL_COUNTER);
  ASSERT_TRUE(model);
  {
    const Canceller canceller;
    const std::jthread other([&] {
      canceller.Cancel();
      EXPECT_TRUE(model->Run({}, {.signature = "get"}));
    });
    for (const char* signature : {"wait", "get"})
      EXPECT_EQ(model->Run({}, {.signature = signature}).status().code(), Code::kCancelled);
  }
  EXPECT_THAT(Elements<float>(model->Run({}, {.signature = "get"}), "count"), ElementsAre(1));
}

TEST_F(Api, TheNumberOfThreadsCanBeSetAndRestored) {
  const int usual = Threads();
  for (const int threads : {1, 5, 0}) {
    SetThreads(threads);
    ExpectDigits(Model::Load(kModel)->Run(images));
    EXPECT_EQ(Threads(), threads > 0 ? threads : usual);
  }
}

TEST_F(Api, AViewIsReadAnewAndNeverKept) {
  const std::string path = GraphFile(R"(
      node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
      node { name: 'same' op: 'Identity' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }
      node { name: 'product' op: 'MatMul' input: 'x' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } })");
  const Result<Model> model = Model::Load(path, {.outputs = {"same", "product"}});
  ASSERT_TRUE(model) << model.status().ToString();
  std::vector<float> square(size_t{64} * 64, 1);
  const Tensors inputs = {{"x", Tensor::View(square, {64, 64})}};
  for (int warm = 0; warm < 3; ++warm) EXPECT_EQ(Elements<float>(model->Run(inputs), "product").at(0), 64);
  const Result<Tensors> before = model->Run(inputs);
  std::ranges::fill(square, 2);
  EXPECT_EQ(Elements<float>(before, "same").at(0), 1);
  EXPECT_EQ(Elements<float>(model->Run(inputs), "product").at(0), 256);
}

TEST_F(Api, ASessionRunsAndSavesOnAServerOfThisProcess) {
  Result<Server> server =
      Server::Start({.cluster = {"local=127.0.0.1:0"}, .allowed_folders = {RUNNEL_EXAMPLE, folder}});
  ASSERT_TRUE(server) << server.status().ToString();
  EXPECT_EQ(server->target(), "grpc://" + server->address());
  EXPECT_EQ(server->task(), "/job:local/replica:0/task:0");
  const Result<Session> session = Session::Open(kModel, {.target = server->target()});
  ASSERT_TRUE(session) << session.status().ToString();
  ExpectDigits(session->Run(images, {"digit"}));
  EXPECT_EQ(session->Describe({}, {})->outputs.size(), 3);
  ASSERT_TRUE(session->can_save());
  ASSERT_TRUE(session->Save(folder + "/saved").ok());
  const Result<Model> restored = Model::Load(kModel, {.checkpoint = folder + "/saved"});
  ASSERT_TRUE(restored) << restored.status().ToString();
  ExpectDigits(restored->Run(images));
  server->Stop();
  EXPECT_EQ(session->Run(images, {"digit"}).status().code(), Code::kUnavailable);
}

TEST_F(Api, AThousandCyclesLeaveNothingBehind) {
  test::ExpectFlatOverCycles(1000, [&] {
    const Result<Model> model = Model::Load(kModel);
    ASSERT_TRUE(model);
    ExpectDigits(model->Run(images));
  });
}

}  // namespace
}  // namespace runnel
