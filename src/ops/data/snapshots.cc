// Datasets that are saved to a folder, and read back from it.
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "base/paths.h"
#include "base/timer.h"
#include "formats/record_writer.h"
#include "formats/snapshot.h"
#include "formats/tensor_bytes.h"
#include "ops/arguments.h"
#include "ops/data/file_source.h"
#include "ops/data/fold.h"
#include "ops/data/function.h"
#include "ops/data/graphs.h"
#include "ops/data/sequences.h"
#include "ops/state/handles.h"

namespace runnel::data {
namespace {

constexpr size_t kMostShards = 1 << 14;

// Where a dataset is kept.
struct Store {
  std::string folder;
  FileAccess files;
  std::string compression;
  // Of a snapshot; a saved dataset has none.
  std::string fingerprint = {};
  // The oldest op keeps its files in the run's folder itself.
  bool has_shards = true;
};

// Passes its input on, and writes it as one run. Nothing reads that until it is finished.
class SnapshotWriter : public Iterator {
 public:
  // With no `shard` function there is one shard.
  SnapshotWriter(const DatasetPtr& input, Store store, const FunctionPtr& shard)
      : input_(input->Open()),
        store_(std::move(store)),
        compression_(CompressionNamed(store_.compression)),
        metadata_{store_.fingerprint, Cat(RandomId()), input->structure.types} {
    if (shard) find_shard_.emplace(shard);
  }

  // What was written so far is committed, and the rest goes to further files.
  void Transfer(State& state) override {
    if (!state.is_restoring()) Commit();
    state.Of("snapshot writer").Keep(metadata_.run, metadata_.elements, file_counts_, element_, is_writing_);
    if (find_shard_) state.Keep(*find_shard_);
    state.Input(input_);
    if (!state.is_restoring()) return;
    State::Check(metadata_.run.find('/') == std::string::npos);
    const auto finished = SnapshotMetadata::Read(store_.folder, store_.files);
    is_writing_ &= !finished || finished->run != metadata_.run || !finished->is_finished;
    if (is_writing_) DropLaterFiles();
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (!find_shard_ || !find_shard_->is_started()) {
      const Pull pull = input_->Next(pump, element_);
      if (pull == Pull::kEnd && is_writing_) Guarded([&] { Finish(); });
      if (pull != Pull::kElement) return pull;
      if (find_shard_ && is_writing_) find_shard_->Start(pump, element_);
    }
    Outcome shard{Pull::kElement, {}, {Tensor::Scalar<int64_t>(0)}};
    if (find_shard_ && find_shard_->is_started()) shard = find_shard_->Finish(pump);
    if (shard.pull == Pull::kPending) return shard.pull;
    if (is_writing_) {
      Guarded([&] {
        shard.HandOver(out);
        Write(OneInt(out, "shard_func"));
      });
    }
    out = std::exchange(element_, {});
    return Pull::kElement;
  }

  // A run that fails to write an element is never finished.
  void Guarded(const std::function<void()>& step) {
    is_writing_ = false;
    step();
    is_writing_ = !has_finished_;
  }

  std::string FolderOfShard(int64_t shard) const {
    const std::string run = JoinPath(store_.folder, metadata_.run);
    return store_.has_shards ? SnapshotShardFolder(run, shard) : run;
  }

  void Write(int64_t shard) {
    auto writer = writers_.find(shard);
    if (writer == writers_.end()) {
      if (file_counts_.size() == kMostShards && !file_counts_.contains(shard))
        throw ResourceExhausted("shard_func gives more than ", kMostShards, " shards; take it modulo fewer");
      const std::string path = SnapshotFile(FolderOfShard(shard), file_counts_[shard]++);
      writer = writers_.try_emplace(shard, PrepareToWrite(path, store_.files), compression_).first;
    }
    for (const Tensor& component : element_) writer->second.Write(SerializeTensor(component));
    ++metadata_.elements;
  }

  void Commit() {
    if (!is_writing_) return;
    Guarded([&] {
      for (auto& writer : std::exchange(writers_, {})) writer.second.Commit();
    });
  }

  void Finish() {
    for (auto& writer : std::exchange(writers_, {})) writer.second.Commit();
    metadata_.Write(store_.folder, store_.files);
    has_finished_ = true;
  }

  // Those that the run wrote after the checkpoint, whose elements will come again.
  void DropLaterFiles() const {
    std::set<std::string> kept;
    for (const auto& [shard, count] : file_counts_) {
      for (int64_t number = 0; number < count; ++number) {
        const std::string& path =
            *kept.insert(store_.files.Check(SnapshotFile(FolderOfShard(shard), number))).first;
        if (!FileExists(path))
          throw DataLoss("'", path, "' is gone; restore the checkpoint without its iterator");
      }
    }
    const std::string run = JoinPath(store_.folder, metadata_.run);
    for (const std::string& path :
         MatchingPaths(EscapeWildcards(run) + (store_.has_shards ? "/*.shard/*.snapshot" : "/*.snapshot"),
                       store_.files)) {
      if (const std::string checked = store_.files.Check(path); !kept.contains(checked))
        FileSystemFor(checked).RemoveFile(checked);
    }
  }

  IteratorPtr input_;
  Store store_;
  Compression compression_;
  SnapshotMetadata metadata_;
  std::optional<Call> find_shard_;
  Element element_;
  bool is_writing_ = true;
  bool has_finished_ = false;
  std::map<int64_t, int64_t> file_counts_;
  std::map<int64_t, RecordWriter> writers_;
};

// The sorted paths of a folder's entries that end so.
std::vector<std::string> EntriesOf(const std::string& folder, std::string_view ending,
                                   const FileAccess& files) {
  std::vector<std::string> paths;
  for (const std::string& name : FileSystemFor(folder).List(files.Check(folder))) {
    if (name.ends_with(ending)) paths.push_back(JoinPath(folder, name));
  }
  std::ranges::sort(paths);
  return paths;
}

// Each component is a record.
Opener ReadElements(const Dataset& dataset, Tensor paths) {
  const auto source = std::make_shared<FileSource>(FileSource{
      std::move(paths), dataset.recipe.files, CompressionNamed(dataset.attrs().String("compression"))});
  source->read = [components = dataset.structure.types.size()](const FileSource::Place& place, Element& out,
                                                               Status& /*flaw*/) {
    for (out.clear(); out.size() < components;) {
      const std::optional<std::string> record = place.file.ReadTfRecord();
      if (!record && out.empty()) return false;
      if (!record || !Capture([&] { out.push_back(ParseTensor(*record)); }).ok())
        throw DataLoss("Unable to parse tensor from stored proto in '", place.name,
                       "'; check the element_spec");
    }
    return components > 0;
  };
  return Reading(source);
}

Opener ShardReader(Dataset& dataset) {
  if (dataset.attrs().Int("version") != 2) throw Unimplemented("only snapshots of version 2 can be read");
  const Opener whole = ReadElements(
      dataset, Tensor::Vector(EntriesOf(dataset.Text(0, "shard_dir"), ".snapshot", dataset.recipe.files)));
  return Skipping(whole, std::max<int64_t>(dataset.Int(1, "start_index"), 0));
}

Opener NestedReader(Dataset& dataset) {
  auto shards = std::make_shared<std::vector<Element>>();
  for (const Tensor& shard : dataset.recipe.inputs) shards->push_back({shard});
  dataset.cardinality = std::ssize(*shards);
  return [shards] { return IterateOver(shards); };
}

// The elements of a finished run, as `reader` orders them from a dataset of the shards.
IteratorPtr OpenRun(const Store& store, const SnapshotMetadata& metadata, const Structure& structure,
                    const FunctionPtr& reader) {
  Require(metadata.types == structure.types, "the dataset in '", store.folder,
          "' has other dtypes than the element_spec; give the one that it was saved with");
  const std::shared_ptr<Attrs> attrs = structure.AsAttrs();
  attrs->Set("compression", store.compression);
  attrs->Set("version", int64_t{2});
  const auto shard = [&](const std::string& folder) {
    return Dataset::Build({"SnapshotDatasetReader",
                           ShardReader,
                           attrs,
                           {Tensor::Scalar(folder), Tensor::Scalar<int64_t>(0)},
                           store.files});
  };
  const std::string run = JoinPath(store.folder, metadata.run);
  if (!store.has_shards) return Dataset::From(shard(run))->Open();
  std::vector<Tensor> shards;
  for (const std::string& folder : EntriesOf(run, ".shard", store.files)) shards.push_back(shard(folder));
  if (shards.empty() && metadata.elements > 0)
    throw DataLoss("'", run, "' has lost its ", metadata.elements, " elements; save the dataset again");
  const std::shared_ptr<Attrs> nested = Structure{{DType::kVariant}, {PartialShape(Shape())}}.AsAttrs();
  nested->Set("N", int64_t{std::ssize(shards)});
  return Expand(reader,
                {Dataset::Build({"SnapshotNestedDatasetReader", NestedReader, nested, std::move(shards)})});
}

Opener Load(Dataset& dataset) {
  const Store store{dataset.Text(0, "path"), dataset.recipe.files, dataset.attrs().String("compression")};
  const std::optional<SnapshotMetadata> metadata = SnapshotMetadata::Read(store.folder, store.files);
  if (!metadata)
    throw NotFound("Could not find metadata file [", store.folder, "]; save a dataset there first");
  if (!metadata->is_finished)
    throw FailedPrecondition("the dataset in '", store.folder,
                             "' is not finished; wait for its writer, or save it again");
  dataset.cardinality = metadata->elements;
  return [=, structure = dataset.structure,
          reader = Function::Of(dataset, "reader_func", 1, "Treader_func_args")] {
    return OpenRun(store, *metadata, structure, reader);
  };
}

Opener Saving(Dataset& dataset) {
  dataset.cardinality = dataset.Input()->cardinality;
  const Attrs& attrs = dataset.attrs();
  return Opens<SnapshotWriter>(
      dataset.Input(), Store{dataset.Text(1, "path"), dataset.recipe.files, attrs.String("compression")},
      attrs.Bool("use_shard_func") ? Function::Of(dataset, "shard_func", 2, "Tshard_func_args") : nullptr);
}

class SaveDataset : public Fold {
 public:
  explicit SaveDataset(const KernelSetup& setup)
      : Fold(setup), attrs_(std::make_shared<Attrs>(setup.attrs)), functions_(setup.functions) {}

 private:
  IteratorPtr Open(KernelContext& c, const DatasetPtr& /*dataset*/) const override {
    Dataset::Recipe recipe{
        "SaveDatasetV2", Saving, attrs_, {}, c.device().files, SharedFunctions::Keep(functions_)};
    for (int index = 0; index < c.num_inputs(); ++index) recipe.inputs.push_back(Stable(c.input(index)));
    return Drain(Dataset::From(Dataset::Build(std::move(recipe)))->Open(), nullptr, nullptr);
  }

  std::shared_ptr<const Attrs> attrs_;
  FunctionRuntime* functions_;
};

struct Snapshotting {
  DatasetPtr input;
  Store to_read;
  Store to_write;
  FunctionPtr reader;
  FunctionPtr shard;
  bool may_read = true;
  bool may_write = true;
};

// Reads the snapshot if there is a finished one at its first pull, and otherwise writes one.
class SnapshotIterator : public Iterator {
 public:
  explicit SnapshotIterator(std::shared_ptr<const Snapshotting> plan) : plan_(std::move(plan)) {}

  void Transfer(State& state) override {
    state.Of("snapshot").Keep(is_reading_).MaybeInput(inner_, [this] { return Open(Finished()); });
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (!inner_) {
      const std::optional<SnapshotMetadata> metadata = Finished();
      is_reading_ = !plan_->may_write || (plan_->may_read && metadata);
      inner_ = Open(metadata);
    }
    return inner_->Next(pump, out);
  }

  std::optional<SnapshotMetadata> Finished() const {
    auto metadata = SnapshotMetadata::Read(plan_->to_read.folder, plan_->to_read.files);
    return metadata && metadata->is_finished ? metadata : std::nullopt;
  }

  IteratorPtr Open(const std::optional<SnapshotMetadata>& metadata) const {
    if (!is_reading_) return std::make_unique<SnapshotWriter>(plan_->input, plan_->to_write, plan_->shard);
    if (!metadata)
      throw NotFound("there is no finished snapshot in '", plan_->to_read.folder, "'; write one first");
    return OpenRun(plan_->to_read, *metadata, plan_->input->structure, plan_->reader);
  }

  std::shared_ptr<const Snapshotting> plan_;
  bool is_reading_ = false;
  IteratorPtr inner_;
};

std::shared_ptr<Snapshotting> SnapshottingOf(Dataset& dataset, const std::string& compression,
                                             const std::string& name, std::string_view prefix_suffix,
                                             bool has_shards) {
  dataset.cardinality = dataset.Input()->cardinality;
  CompressionNamed(compression);
  const auto store = [&](std::string_view role) {
    const std::string& prefix = dataset.attrs().String(Cat(role, prefix_suffix));
    const std::string& path = dataset.Text(1, "path");
    return Store{JoinPath(prefix.empty() ? path : Cat(prefix, "/", path), name), dataset.recipe.files,
                 compression, name, has_shards};
  };
  return std::make_shared<Snapshotting>(Snapshotting{dataset.Input(), store("reader"), store("writer")});
}

uint64_t SnapshotHash(const Dataset& dataset, const std::string& compression) {
  return WireHashCombine(Fingerprint(dataset.Argument(0)), WireHash(compression));
}

Opener Snapshot(Dataset& dataset) {
  const Attrs& attrs = dataset.attrs();
  const std::string compression =
      attrs.String("compression") == "AUTO" ? "SNAPPY" : attrs.String("compression");
  const uint64_t hash = attrs.Bool("hash_valid") ? attrs.Int("hash") : SnapshotHash(dataset, compression);
  const auto plan = SnapshottingOf(dataset, compression, Cat(hash), "_prefix", true);
  const std::vector<FunctionPtr> functions =
      Function::InARow(dataset, 2, {"reader_func", "shard_func"}, "_args");
  plan->reader = functions[0];
  plan->shard = functions[1];
  return Opens<SnapshotIterator>(std::shared_ptr<const Snapshotting>(plan));
}

// It writes one file, so there are none to shuffle or to read side by side.
Opener LegacySnapshot(Dataset& dataset) {
  enum Mode : uint8_t { kAuto, kRead, kWrite, kPassThrough };
  const Attrs& attrs = dataset.attrs();
  const int mode = attrs.Choice("mode", {"auto", "read", "write", "passthrough"});
  if (mode == kPassThrough) return PassThrough(dataset);
  const std::string& compression = attrs.String("compression");
  const std::string& name = attrs.String("snapshot_name");
  const auto plan = SnapshottingOf(
      dataset, compression,
      name.empty() ? absl::StrFormat("%016x", SnapshotHash(dataset, compression)) : "custom-" + name,
      "_path_prefix", false);
  plan->may_read = mode != kWrite;
  plan->may_write = mode != kRead;
  return Opens<SnapshotIterator>(std::shared_ptr<const Snapshotting>(plan));
}

// The files of a snapshot that the tf.data service writes, as they appear.
class ChunkLister : public Iterator {
 public:
  ChunkLister(std::string folder, FileAccess files) : folder_(std::move(folder)), files_(std::move(files)) {}

  void Transfer(State& state) override { state.Of("snapshot chunks").Keep(given_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (waiting_.empty()) {
      if (const std::string path = files_.Check(JoinPath(folder_, "ERROR")); FileExists(path))
        throw FailedPrecondition("the snapshot in '", folder_, "' failed: ", ReadFile(path).substr(0, 1000));
      // Asked first, since chunks may be added until then.
      const bool is_done = FileExists(files_.Check(JoinPath(folder_, "DONE")));
      List();
      if (waiting_.empty() && is_done) return Pull::kEnd;
    }
    if (waiting_.empty()) {
      retry_.emplace(std::chrono::seconds(1), pump.Waker());
      return Pull::kPending;
    }
    const std::string name = std::get<2>(waiting_.extract(waiting_.begin()).value());
    given_[name] = true;
    out = {Tensor::Scalar(Cat(JoinPath(folder_, "chunks/"), name))};
    return Pull::kElement;
  }

  // A name is chunk_STREAM_NUMBER_ELEMENTS, and the streams take turns.
  void List() {
    for (const std::string& path : EntriesOf(JoinPath(folder_, "chunks"), "", files_)) {
      const std::string name(NameOf(path));
      const std::vector<std::string> parts = absl::StrSplit(name, '_');
      int64_t stream = 0;
      int64_t number = 0;
      if (parts.size() == 4 && absl::SimpleAtoi(parts[1], &stream) && absl::SimpleAtoi(parts[2], &number) &&
          !name.ends_with(".tmp") && !given_.contains(name))
        waiting_.emplace(number, stream, name);
    }
  }

  std::string folder_;
  FileAccess files_;
  std::map<std::string, bool> given_;
  std::set<std::tuple<int64_t, int64_t, std::string>> waiting_;
  std::optional<Timer> retry_;
};

Opener ListChunks(Dataset& dataset) {
  return Opens<ChunkLister>(dataset.Text(0, "snapshot_path"), dataset.recipe.files);
}

Opener Chunk(Dataset& dataset) {
  return ReadElements(dataset, Tensor::Scalar(dataset.Text(0, "chunk_file")));
}

}  // namespace

void AddSnapshotOps(OpRegistry& ops) {
  constexpr std::string_view kCompressed = "compression: string = '', ";
  constexpr std::string_view kReader = "reader_func: func, Treader_func_args: list(type), ";
  constexpr std::string_view kShard = "shard_func: func, Tshard_func_args: list(type), ";
  constexpr std::string_view kSave =
      "(input_dataset: variant, path: string, shard_func_other_args: Tshard_func_args)";
  constexpr std::string_view kMayShard = "use_shard_func: bool = true";
  ops.Add<SaveDataset>(Cat("stateful SaveDataset", kSave, " -> () where ", kCompressed, kShard, kMayShard));
  AddDataset<Saving>(ops, Cat("SaveDatasetV2", kSave), {kCompressed, kShard, kTyped, kMayShard});
  AddDataset<Load>(ops, "LoadDataset(path: string, reader_func_other_args: Treader_func_args)",
                   {kTyped, kCompressed, kReader});
  AddDataset<Snapshot>(
      ops,
      "SnapshotDatasetV2(input_dataset: variant, path: string, reader_func_other_args: "
      "Treader_func_args, shard_func_other_args: Tshard_func_args)",
      {kTyped, kCompressed, kReader, kShard, kNamed,
       "reader_prefix: string = '', writer_prefix: string = '', hash_valid: bool = false, hash: int = 0"});
  AddDataset<LegacySnapshot>(ops, "SnapshotDataset(input_dataset: variant, path: string)",
                             {kTyped, kCompressed,
                              "reader_path_prefix: string = '', writer_path_prefix: string = '', "
                              "shard_size_bytes: int = 10737418240, "
                              "pending_snapshot_expiry_seconds: int = 86400, num_reader_threads: int = 1, "
                              "reader_buffer_size: int = 1, "
                              "num_writer_threads: int = 1, writer_buffer_size: int = 1, shuffle_on_read: "
                              "bool = false, seed: int = 0, "
                              "seed2: int = 0, mode: string = 'auto', snapshot_name: string = ''"});
  AddDataset<ShardReader>(ops, "SnapshotDatasetReader(shard_dir: string, start_index: int64)",
                          {kTyped, kCompressed, "version: int"});
  AddDataset<NestedReader>(ops, "SnapshotNestedDatasetReader(inputs: N * variant)", {kTyped, "N: int"});
  AddDataset<ListChunks>(ops, "ListSnapshotChunksDataset(snapshot_path: string)", {kTyped});
  AddDataset<Chunk>(ops, "SnapshotChunkDataset(chunk_file: string)", {kTyped, kCompressed});
}

}  // namespace runnel::data
