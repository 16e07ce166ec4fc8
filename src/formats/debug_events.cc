#include "formats/debug_events.h"

#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/own_thread.h"
#include "base/per_process.h"
#include "base/timer.h"
#include "formats/record_file.h"
#include "formats/tensor_proto.h"
#include "proto/debug_event.pb.h"

namespace runnel {
namespace {

std::string DebugRecord(proto::DebugEvent& event) {
  event.set_wall_time(static_cast<double>(MicrosSince1970()) * 1e-6);
  return FrameTfRecord(event.SerializeAsString());
}

class TraceFile : public std::enable_shared_from_this<TraceFile> {
 public:
  TraceFile(const DebugRun& run, const FileAccess& files) : kept_(run.kept) {
    const std::string stem =
        Cat(run.folder, "/tfdbg_events.", MicrosSince1970() / 1'000'000, ".runnel", RandomId());
    // The reader insists on all of them.
    for (const char* kind :
         {".source_files", ".stack_frames", ".graphs", ".execution", ".graph_execution_traces"})
      WriteFileAtomically(path_ = PrepareToWrite(stem + kind, files), "");
    proto::DebugEvent event;
    event.mutable_debug_metadata()->set_tensorflow_version("2.19.1");
    event.mutable_debug_metadata()->set_file_version("debug.Event:1");
    event.mutable_debug_metadata()->set_tfdbg_run_id(run.id);
    WriteFileAtomically(PrepareToWrite(stem + ".metadata", files), DebugRecord(event));
  }

  void Add(std::string record) {
    const std::lock_guard lock(mutex_);
    records_.push_back(std::move(record));
    if (kept_ > 0 && std::ssize(records_) > kept_) records_.pop_front();
    if (flush_) return;
    flush_.emplace(std::chrono::milliseconds(500), [self = shared_from_this()] {
      Report(Capture([&] { RunOnOwnThread([self] { Report(Capture([&] { self->Flush(); })); }); }));
    });
  }

 private:
  static void Report(const Status& status) {
    if (!status.ok()) LogWarningOnce(Cat("debug traces are lost: ", status.message()));
  }

  void Flush() {
    const std::lock_guard turn(file_mutex_);
    std::unique_lock lock(mutex_);
    flush_.reset();
    std::string bytes;
    for (const std::string& record : records_) bytes += record;
    if (kept_ <= 0) records_.clear();
    lock.unlock();
    WriteFileAtomically(path_, bytes, kept_ > 0 ? WriteMode::kReplaceFile : WriteMode::kAppend);
  }

  const int64_t kept_;
  std::string path_;
  std::mutex file_mutex_;
  std::mutex mutex_;
  std::deque<std::string> records_;
  std::optional<Timer> flush_;
};

struct TraceFiles {
  std::mutex mutex;
  // With the run's id. A new run in a folder takes the place of the last.
  std::map<std::string, std::pair<std::string, std::shared_ptr<TraceFile>>> by_folder;
};

}  // namespace

void WriteTensorTrace(const DebugRun& run, const FileAccess& files, const TensorTrace& trace,
                      const Tensor& value) {
  proto::DebugEvent event;
  proto::GraphExecutionTrace& message = *event.mutable_graph_execution_trace();
  message.set_tfdbg_context_id(trace.context);
  message.set_op_name(trace.op);
  message.set_output_slot(std::max(trace.port, 0));
  message.set_tensor_debug_mode(static_cast<proto::TensorDebugMode>(std::max(trace.mode, 0)));
  message.set_device_name(trace.device);
  TensorToStoredProto(value, *message.mutable_tensor_proto());
  TraceFiles& all = PerProcess<TraceFiles>();
  const std::lock_guard lock(all.mutex);
  auto& [id, file] = all.by_folder[run.folder];
  if (!file || id != run.id) file = std::make_shared<TraceFile>(run, files);
  id = run.id;
  file->Add(DebugRecord(event));
}

}  // namespace runnel
