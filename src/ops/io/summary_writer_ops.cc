// The ops behind tf.summary.create_file_writer. Their events go to a file that TensorBoard reads.
#include <mutex>

#include "base/files.h"
#include "base/hash.h"
#include "base/timer.h"
#include "formats/record_file.h"
#include "formats/summary.h"
#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/io/summaries.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Each event is handed to the system at once, so a reader sees it and a crash does not lose it.
class EventFile : public Resource {
 public:
  static constexpr std::string_view kKind = "summary writer";

  explicit EventFile(const std::string& path) : file_(OpenToWrite(path, WriteMode::kCreate)) {
    Write(FirstEvent());
  }

  void Write(std::string_view event) {
    const std::string record = FrameTfRecord(event);
    const std::lock_guard lock(mutex_);
    file_->Append(record);
  }

  void Sync() {
    const std::lock_guard lock(mutex_);
    file_->Commit();
  }

 private:
  std::mutex mutex_;
  std::unique_ptr<FileWriter> file_;
};

const std::string& Text(const KernelContext& c, int index, std::string_view name) {
  return WithRank(c.input(index), 0, name).scalar<std::string>();
}

std::shared_ptr<EventFile> Writer(KernelContext& c) {
  std::shared_ptr<Resource> resource = c.Slot(c.handle(0))->Get();
  if (!resource)
    throw NotFound("summary writer '", c.handle(0).name,
                   "' does not exist or was closed; run its init op first");
  return ResourceAs<EventFile>(std::move(resource), c.handle(0));
}

std::unique_ptr<Kernel> MakeHandle(const KernelSetup& setup) {
  return std::make_unique<FixedHandles>(
      std::vector{SharedHandle(setup, "N10tensorflow22SummaryWriterInterfaceE")});
}

void Create(KernelContext& c) {
  const std::string& folder = Text(c, 1, "logdir");
  const std::string& suffix = Text(c, 4, "filename_suffix");
  Require(!folder.empty(), "logdir is empty; name a folder");
  LookupOrCreate<EventFile>(c, c.handle(0), [&] {
    const std::string path = Cat(folder, "/events.out.tfevents.", MicrosSince1970() / 1'000'000, ".runnel.",
                                 RandomId(), suffix.starts_with('.') ? "" : ".", suffix);
    return std::make_shared<EventFile>(PrepareToWrite(path, c.device().files));
  });
}

void Close(KernelContext& c) {
  Writer(c)->Sync();
  c.Slot(c.handle(0))->Take();
}

void Write(KernelContext& c, const std::string& summary) {
  Writer(c)->Write(SummaryEvent(ReadScalarIndex(c.input(1), "step"), summary));
}

void WriteTensor(KernelContext& c) {
  const std::string& metadata = Text(c, 4, "summary_metadata");
  Write(c, TensorSummary(Text(c, 3, "tag"), "", c.input(2), metadata.empty() ? nullptr : &metadata));
}

void WriteScalar(KernelContext& c) {
  const float value = CastTo(DType::kFloat, c.input(3)).scalar<float>();
  Write(c, ScalarSummary({&Text(c, 2, "tag"), 1}, {&value, 1}));
}

void WriteHistogram(KernelContext& c) { Write(c, SummarizeDistribution(c.input(2), c.input(3))); }

void WriteRaw(KernelContext& c) {
  std::string joined;
  for (const std::string& summary : c.input(2).span<std::string>()) joined += summary;
  Write(c, joined);
}

void WriteGraph(KernelContext& c) {
  Writer(c)->Write(GraphEvent(ReadScalarIndex(c.input(1), "step"), Text(c, 2, "the graph")));
}

void ImportEvent(KernelContext& c) {
  CheckEvent(Text(c, 1, "event"));
  Writer(c)->Write(Text(c, 1, "event"));
}

class WriteBatch : public Kernel {
 public:
  explicit WriteBatch(const KernelSetup& setup)
      : is_images_(setup.op == "WriteImageSummary"),
        limit_(setup.attrs.Int(is_images_ ? "max_images" : "max_outputs")) {}

  void Run(KernelContext& c) const override {
    Write(c, is_images_ ? SummarizeImages(c.input(2), c.input(3), limit_, c.input(4))
                        : SummarizeSounds(c.input(2), c.input(3), limit_, c.input(4).scalar<float>()));
  }

 private:
  bool is_images_;
  int64_t limit_;
};

}  // namespace

void AddSummaryWriterOps(OpRegistry& ops) {
  ops.Add(
      "stateful SummaryWriter() -> (writer: resource) where shared_name: string = '', container: string = '' "
      "=> {}",
      MakeHandle);
  ops.Add(
      "stateful CreateSummaryFileWriter(writer: resource, logdir: string, max_queue: int32, "
      "flush_millis: int32, filename_suffix: string) -> ()",
      Create);
  ops.Add(
      "stateful FlushSummaryWriter(writer: resource) -> ()", +[](KernelContext& c) { Writer(c)->Sync(); });
  ops.Add("stateful CloseSummaryWriter(writer: resource) -> ()", Close);
  ops.Add("stateful ImportEvent(writer: resource, event: string) -> ()", ImportEvent);
  const auto op = [](std::string_view kind, std::string_view rest) {
    return Cat("stateful Write", kind, "Summary(writer: resource, step: int64, ", rest);
  };
  ops.Add(op("", "tensor: T, tag: string, summary_metadata: string) -> () where T: type"), WriteTensor);
  ops.Add(op("Scalar", "tag: string, value: T) -> () where T: type"), WriteScalar);
  ops.Add(op("Histogram", "tag: string, values: T) -> () where T: type = float"), WriteHistogram);
  ops.Add(op("RawProto", "tensor: string) -> ()"), WriteRaw);
  ops.Add(op("Graph", "tensor: string) -> ()"), WriteGraph);
  ops.Add<WriteBatch>(op(
      "Image", "tag: string, tensor: T, bad_color: uint8) -> () where max_images: int = 3, T: type = float"));
  ops.Add<WriteBatch>(
      op("Audio", "tag: string, tensor: float, sample_rate: float) -> () where max_outputs: int = 3"));
}

}  // namespace runnel
