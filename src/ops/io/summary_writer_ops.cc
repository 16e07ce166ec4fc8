// The ops behind tf.summary.create_file_writer. Their events go to a file that TensorBoard reads.
#include <algorithm>
#include <mutex>
#include <optional>

#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/own_thread.h"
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

// Each event is handed to the system at once, so a reader sees it and a crash does not lose it. A bucket gets
// the events within `delay`, and since that sends the whole file again, a long log goes on in further files.
class EventFile : public Resource, public std::enable_shared_from_this<EventFile> {
 public:
  static constexpr std::string_view kKind = "summary writer";

  EventFile(std::string folder, std::string suffix, FileAccess files, std::chrono::milliseconds delay)
      : folder_(std::move(folder)), suffix_(std::move(suffix)), files_(std::move(files)), delay_(delay) {
    Begin();
  }

  void Write(std::string_view event) {
    constexpr size_t kLongestObject = 32 << 20;
    const std::string record = FrameTfRecord(event);
    const std::lock_guard lock(mutex_);
    if (is_remote_ && bytes_ >= kLongestObject) {
      file_->Commit();
      Begin();
    }
    file_->Append(record);
    bytes_ += record.size();
    if (is_remote_ && !upload_)
      upload_.emplace(delay_, [weak = weak_from_this()] { SyncInBackground(weak); });
  }

  void Sync() {
    const std::lock_guard lock(mutex_);
    upload_.reset();
    file_->Commit();
  }

 private:
  // TensorBoard reads a folder's files in the order of their names.
  void Begin() {
    second_ = std::max(second_ + 1, MicrosSince1970() / 1'000'000);
    const std::string path = Cat(folder_, "/events.out.tfevents.", second_, ".runnel.", RandomId(),
                                 suffix_.starts_with('.') ? "" : ".", suffix_);
    file_ = OpenToWrite(PrepareToWrite(path, files_), WriteMode::kCreate);
    file_->Append(FrameTfRecord(FirstEvent()));
    file_->Publish();
    bytes_ = 0;
  }

  static void SyncInBackground(const std::weak_ptr<EventFile>& weak) {
    const auto warn = [](const Status& status) {
      if (!status.ok()) LogWarning(Cat("summaries are held back: ", status.message()));
    };
    warn(Capture([&] {
      RunOnOwnThread([=] {
        if (const auto self = weak.lock()) warn(Capture([&] { self->Sync(); }));
      });
    }));
  }

  const std::string folder_;
  const std::string suffix_;
  const FileAccess files_;
  const std::chrono::milliseconds delay_;
  const bool is_remote_ = FileSystemFor(folder_).is_remote();
  std::mutex mutex_;
  std::unique_ptr<FileWriter> file_;
  int64_t second_ = 0;
  size_t bytes_ = 0;
  std::optional<Timer> upload_;
};

const std::string& Text(const KernelContext& c, int index, std::string_view name) {
  return WithRank(c.input(index), 0, name).scalar<std::string>();
}

std::shared_ptr<EventFile> Writer(KernelContext& c, int input = 0) {
  const ResourceHandle& handle = c.handle(input);
  std::shared_ptr<Resource> resource = c.Slot(handle)->Get();
  if (!resource)
    throw NotFound("summary writer '", handle.name, "' does not exist or was closed; run its init op first");
  return ResourceAs<EventFile>(std::move(resource), handle);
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
    // Cloud Storage lets an object be written once a second.
    const std::chrono::milliseconds delay(std::clamp<int64_t>(c.input(3).ToInt(), 1000, 30'000));
    return std::make_shared<EventFile>(folder, suffix, c.device().files, delay);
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

SummarySink SinkOfWriter(KernelContext& c, int input) {
  return [file = Writer(c, input)](int64_t step, const std::string& summary) {
    file->Write(SummaryEvent(step, summary));
  };
}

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
