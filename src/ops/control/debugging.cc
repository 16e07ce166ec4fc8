#include <cstdio>
#include <utility>

#include "base/files.h"
#include "base/memory_limit.h"
#include "base/print_listeners.h"
#include "runtime/node_state.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// "[a] [1 2 3...]", with a scalar string as its bare text.
std::string Summarize(const KernelContext& c, int first_input, int64_t limit) {
  std::string text;
  for (int index = first_input; index < c.num_inputs(); ++index) {
    const Tensor& value = c.input(index);
    if (index > first_input) text += ' ';
    const bool is_text = value.dtype() == DType::kString && value.rank() == 0;
    const std::string elements =
        is_text ? value.scalar<std::string>() : FormatElements(value, limit < 0 ? value.elements() : limit);
    AppendWithinLimit(text, value.rank() == 0 ? Cat("[", elements, "]") : elements);
  }
  return text;
}

void Write(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

class Assert : public Kernel {
 public:
  explicit Assert(const KernelSetup& setup) : limit_(setup.attrs.Int("summarize")) {}

  void Run(KernelContext& c) const override {
    Require(c.input(0).rank() == 0, "the condition must be a scalar but is ", c.input(0));
    if (!c.input(0).scalar<bool>()) throw InvalidArgument("assertion failed: ", Summarize(c, 1, limit_));
  }

 private:
  int64_t limit_;
};

class Print : public Kernel {
 public:
  explicit Print(const KernelSetup& setup)
      : message_(setup.attrs.String("message")),
        first_n_(setup.attrs.Int("first_n")),
        limit_(setup.attrs.Int("summarize")),
        calls_(setup) {}

  void Run(KernelContext& c) const override {
    if (first_n_ < 0 || std::cmp_less(calls_.In(c).Add(1), first_n_))
      Write(stderr, Cat(message_, Summarize(c, 1, limit_), "\n"));
    c.SetOutput(0, c.TakeInput(0));
  }

 private:
  std::string message_;
  int64_t first_n_;
  int64_t limit_;
  NodeState<NodeCounter> calls_;
};

class PrintV2 : public Kernel {
 public:
  explicit PrintV2(const KernelSetup& setup) : end_(setup.attrs.String("end")) {
    constexpr std::string_view kFileScheme = "file://";
    if (const std::string& name = setup.attrs.String("output_stream"); name.starts_with(kFileScheme)) {
      path_ = name.substr(kFileScheme.size());
      return;
    }
    const int choice =
        setup.attrs.Choice("output_stream", {"stdout", "stderr", "log(info)", "log(warning)", "log(error)"});
    stream_ = choice == 0 ? stdout : stderr;
  }

  void Run(KernelContext& c) const override {
    const std::string text = c.input(0).scalar<std::string>() + end_;
    if (stream_ == nullptr) {
      const std::unique_ptr<FileWriter> file = OpenToWrite(c.device().files.Check(path_), WriteMode::kAppend);
      file->Append(text);
      return file->Publish();
    }
    if (!TellPrintListeners(text)) Write(stream_, text);
  }

 private:
  std::string end_;
  // Null for a file.
  std::FILE* stream_ = nullptr;
  std::string path_;
};

void Timestamp(KernelContext& c) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  c.SetOutput(0, Tensor::Scalar(now.count()));
}

}  // namespace

void AddDebuggingOps(OpRegistry& ops) {
  ops.Add<Assert>(
      "stateful transient Assert(condition: bool, data: T) -> () where T: list(type), summarize: int = 3");
  ops.Add<Print>(
      "stateful shares_input transient Print(input: T, data: U) -> (output: T) where T: type, U: list(type), "
      "message: string = '', first_n: int = -1, summarize: int = 3 => {=a}");
  ops.Add<PrintV2>(
      "stateful transient PrintV2(input: string) -> () where output_stream: string = 'stderr', "
      "end: string = '\n'");
  ops.Add("stateful Timestamp() -> (ts: double) => {}", Timestamp);
}

}  // namespace runnel
