// The readers of input pipelines from before tf.data. Each takes the names of its files from a queue.
#include <algorithm>
#include <array>
#include <atomic>

#include "base/memory_limit.h"
#include "formats/record_file.h"
#include "formats/wire.h"
#include "ops/arguments.h"
#include "ops/state/handles.h"
#include "ops/state/monitor.h"
#include "ops/state/queue.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct Format {
  enum class Kind : uint8_t { kName, kWholeFile, kLines, kTfRecords, kFixedLength };

  Kind kind = Kind::kName;
  Compression compression = Compression::kNone;
  // In lines or in bytes.
  int64_t header = 0;
  int64_t record_bytes = 0;
  int64_t footer_bytes = 0;
  int64_t hop_bytes = 0;
};
using enum Format::Kind;

struct Batch {
  CountedVector<std::string> keys;
  CountedVector<std::string> values;
  MemoryCharge text;
};

// Only the op that set `is_busy` may call its functions.
class Reader : public Monitor {
 public:
  static constexpr std::string_view kKind = "reader";

  // `label` is for errors.
  Reader(Format format, std::string label) : format_(format), label_(std::move(label)) {}

  bool has_file() const { return file_ != nullptr; }

  // A unit of work that is a single record goes straight into `batch`.
  void Begin(const std::string& name, const FileAccess& files, Batch& batch) {
    if (format_.kind == kName || format_.kind == kWholeFile) {
      Add(batch, name, format_.kind == kName ? name : ReadFile(files.Check(name)));
      name_ = name;
      ++units_completed;
      return;
    }
    auto file = std::make_unique<RecordFile>(files.Check(name), format_.compression);
    name_ = name;
    position_ = 0;
    if (format_.kind == kFixedLength) file->Skip(format_.header);
    while (format_.kind == kLines && position_ < format_.header && file->ReadLineWithInnerReturns())
      ++position_;
    file_ = std::move(file);
  }

  // Stops early at the end of the file.
  void Fill(Batch& batch, int64_t count) {
    while (has_file() && std::ssize(batch.keys) < count) {
      const uint64_t place =
          format_.kind == kTfRecords ? file_->offset() : position_ + (format_.kind == kLines ? 1 : 0);
      if (std::optional<std::string> record = Next()) {
        Add(batch, Cat(name_, ":", place), std::move(*record));
        ++position_;
      } else {
        file_.reset();
        ++units_completed;
      }
    }
  }

  void Reset() {
    file_.reset();
    records_produced = 0;
    units_completed = 0;
    name_.clear();
  }

  // TensorFlow's ReaderBaseState: the units of work begun and ended, the records, and the last unit's name.
  std::string Serialize() const {
    RequireSavable();
    std::string state;
    uint32_t number = 0;
    for (const uint64_t count : {units_completed.load(), units_completed.load(), records_produced.load()}) {
      ++number;
      if (count != 0) AppendWireField(state, {number, WireType::kVarint, count});
    }
    if (!name_.empty()) AppendWireField(state, {number + 1, WireType::kSized, 0, name_});
    return state;
  }

  void Restore(std::string_view state) {
    Reset();
    RequireSavable();
    std::array<int64_t, 3> counts{};
    std::string_view name;
    InContext(
        [&] {
          while (!state.empty()) {
            const WireField field = TakeWireField(state);
            if (field.number <= counts.size()) counts[field.number - 1] = static_cast<int64_t>(field.value);
            if (field.number == counts.size() + 1) name = field.bytes;
          }
          Require(std::ranges::min(counts) >= 0 && counts[0] <= counts[1], "its counts are inconsistent");
        },
        "Could not parse state for ", label_);
    units_completed = counts[1];
    records_produced = counts[2];
    name_ = name;
  }

  bool is_busy = false;
  std::atomic<int64_t> records_produced = 0;
  std::atomic<int64_t> units_completed = 0;

 private:
  void RequireSavable() const {
    if (format_.kind != kName && format_.kind != kWholeFile)
      throw Unimplemented(label_,
                          " cannot save or restore its place in a file; use tf.data, whose iterators can");
  }

  std::optional<std::string> Next() {
    if (format_.kind == kLines) return file_->ReadLineWithInnerReturns();
    if (format_.kind == kTfRecords) return file_->ReadTfRecord();
    const uint64_t needed = static_cast<uint64_t>(format_.record_bytes) + format_.footer_bytes;
    const std::string_view bytes = file_->Peek(needed);
    if (bytes.size() < needed) return std::nullopt;
    std::string record(bytes.substr(0, format_.record_bytes));
    file_->Skip(format_.hop_bytes > 0 ? format_.hop_bytes : format_.record_bytes);
    return record;
  }

  void Add(Batch& batch, std::string key, std::string value) {
    batch.text.AddText(key.capacity());
    batch.text.AddText(value.capacity());
    batch.keys.push_back(std::move(key));
    batch.values.push_back(std::move(value));
    ++records_produced;
  }

  const Format format_;
  const std::string label_;
  std::string name_;
  std::unique_ptr<RecordFile> file_;
  int64_t position_ = 0;
};

Format ReadFormat(std::string_view op, const Attrs& attrs) {
  const auto compression = [&](std::string_view name) {
    return attrs.Has(name) ? static_cast<Compression>(attrs.Choice(name, {"", "ZLIB", "GZIP"}))
                           : Compression::kNone;
  };
  const auto size = [&](std::string_view name) {
    Require(attrs.Int(name) >= 0, name, " must be >= 0 not ", attrs.Int(name));
    return attrs.Int(name);
  };
  if (op.starts_with("TextLine")) return {.kind = kLines, .header = size("skip_header_lines")};
  if (op.starts_with("TFRecord")) return {kTfRecords, compression("compression_type")};
  if (!op.starts_with("FixedLength")) return {op.starts_with("WholeFile") ? kWholeFile : kName};
  Require(size("record_bytes") > 0, "record_bytes must be above 0");
  return {kFixedLength,         compression("encoding"), size("header_bytes"),
          size("record_bytes"), size("footer_bytes"),    size("hop_bytes")};
}

class MakeReader : public Kernel {
 public:
  explicit MakeReader(const KernelSetup& setup)
      : handle_(SharedOrPrivateHandle(setup, "N10tensorflow15ReaderInterfaceE")),
        format_(ReadFormat(setup.op, setup.attrs)),
        label_(Cat(setup.op.substr(0, setup.op.find("V2")), " '", setup.node_name, "'")) {}

  void Run(KernelContext& c) const override {
    LookupOrCreate<Reader>(c, c.SetOutput(0, handle_).scalar<ResourceHandle>(),
                           [&] { return std::make_shared<Reader>(format_, label_); });
  }

 private:
  Tensor handle_;
  Format format_;
  std::string label_;
};

// One call of a reading op, once it has the reader to itself.
class Reading : public std::enable_shared_from_this<Reading> {
 public:
  Reading(KernelContext& c, AsyncKernel::Done done)
      : c_(c),
        done_(std::move(done)),
        reader_(c.Lookup<Reader>(0)),
        queue_(c.Lookup<Queue>(1)),
        count_(c.num_inputs() > 2 ? ReadScalarIndex(c.input(2), "num_records") : 1) {
    Require(count_ >= 0, "num_records must not be negative, but is ", count_);
    Require(queue_->options().dtypes == std::vector{DType::kString},
            "Expected single string component queue");
  }

  void Start() {
    reader_->When(
        c_.step().cancellation, [reader = reader_.get()] { return !std::exchange(reader->is_busy, true); },
        [self = shared_from_this()](const Status& status) {
          status.ok() ? self->Continue() : self->done_(status);
        });
  }

 private:
  void Continue() {
    while (status_.ok()) {
      status_ = Capture([&] { Read(); });
      if (!status_.ok() || !batch_.keys.empty() || count_ == 0) break;
      unfinished_ = 2;
      queue_->Dequeue(1, false, c_.step().cancellation,
                      [self = shared_from_this()](Status status, std::deque<Queue::Tuple> tuples) {
                        if (status.ok()) self->work_ = std::move(tuples[0][0]);
                        self->status_ = std::move(status);
                        if (--self->unfinished_ == 0) self->Continue();
                      });
      if (--unfinished_ != 0) return;
    }
    reader_->Now([&] { reader_->is_busy = false; });
    done_(!status_.ok() ? status_ : Capture([&] {
      const Shape shape = c_.num_inputs() > 2 ? Shape{std::ssize(batch_.keys)} : Shape();
      std::ranges::move(batch_.keys, c_.Allocate(0, shape).mutable_data<std::string>());
      std::ranges::move(batch_.values, c_.Allocate(1, shape).mutable_data<std::string>());
      batch_.text = MemoryCharge();
    }));
  }

  void Read() {
    if (work_.has_value())
      reader_->Begin(std::exchange(work_, {}).scalar<std::string>(), c_.device().files, batch_);
    reader_->Fill(batch_, count_);
  }

  KernelContext& c_;
  AsyncKernel::Done done_;
  std::shared_ptr<Reader> reader_;
  std::shared_ptr<Queue> queue_;
  int64_t count_;
  Tensor work_;
  Batch batch_;
  Status status_;
  // Of the caller and the queue's callback, whichever finishes last goes on, so the stack does not grow.
  std::atomic<int> unfinished_ = 0;
};

class Read : public AsyncKernel {
 public:
  explicit Read(const KernelSetup& /*setup*/) {}
  void Start(KernelContext& c, Done done) const override {
    std::make_shared<Reading>(c, std::move(done))->Start();
  }
};

// Acts on the reader between two reads.
template <void (*kAct)(KernelContext&, Reader&)>
class WhenIdle : public AsyncKernel {
 public:
  explicit WhenIdle(const KernelSetup& /*setup*/) {}

  void Start(KernelContext& c, Done done) const override {
    const auto reader = c.Lookup<Reader>(0);
    const auto attempt = [reader, &c] {
      if (!reader->is_busy) kAct(c, *reader);
      return !reader->is_busy;
    };
    reader->When(c.step().cancellation, attempt, std::move(done));
  }
};

void Reset(KernelContext& /*c*/, Reader& reader) { reader.Reset(); }
void SerializeState(KernelContext& c, Reader& reader) { c.SetOutput(0, Tensor::Scalar(reader.Serialize())); }
void RestoreState(KernelContext& c, Reader& reader) {
  reader.Restore(WithRank(c.input(1), 0, "state").scalar<std::string>());
}

template <std::atomic<int64_t> Reader::*kCounter>
void Count(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(((*c.Lookup<Reader>(0)).*kCounter).load()));
}

}  // namespace

void AddReaderOps(OpRegistry& ops) {
  for (const bool is_old : {false, true}) {
    const char* version = is_old ? "" : "V2";
    const char* handle = is_old ? "_handle: ref string" : "_handle: resource";
    const auto maker = [&](std::string_view kind, const auto&... attrs) {
      ops.Add<MakeReader>(Cat("stateful ", kind, "Reader", version, "() -> (reader", handle,
                              ") where container: string = '', shared_name: string = ''", attrs...,
                              is_old ? " => {...}" : " => {}"));
    };
    maker("Identity");
    maker("WholeFile");
    maker("TextLine", ", skip_header_lines: int = 0");
    maker("TFRecord", ", compression_type: string = ''");
    maker("FixedLengthRecord",
          ", header_bytes: int = 0, record_bytes: int, footer_bytes: int = 0, hop_bytes: int = 0",
          is_old ? "" : ", encoding: string = ''");
    const auto op = [&](std::string_view name, const auto&... rest) {
      return Cat("stateful Reader", name, version, "(reader", handle, rest...);
    };
    ops.Add<Read>(op("Read", ", queue", handle, ") -> (key: string, value: string) => {}"));
    ops.Add<Read>(
        op("ReadUpTo", ", queue", handle, ", num_records: int64) -> (keys: string, values: string) => {?}"));
    ops.Add<WhenIdle<Reset>>(op("Reset", ") -> ()"));
    ops.Add<WhenIdle<SerializeState>>(op("SerializeState", ") -> (state: string) => {}"));
    ops.Add<WhenIdle<RestoreState>>(op("RestoreState", ", state: string) -> ()"));
    ops.Add(op("NumRecordsProduced", ") -> (records_produced: int64) => {}"),
            Count<&Reader::records_produced>);
    ops.Add(op("NumWorkUnitsCompleted", ") -> (units_completed: int64) => {}"),
            Count<&Reader::units_completed>);
  }
}

}  // namespace runnel
