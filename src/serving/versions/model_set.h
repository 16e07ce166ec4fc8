#pragma once

// The models that a server has, and their versions as these come and go. Versions are loaded and freed on
// other threads than requests run on. Thread-safe.

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>

#include "serving/versions/loader.h"

namespace runnel::serving {

// With neither a version nor a label, it is the highest version that is available.
struct ModelChoice {
  std::string name;
  std::optional<int64_t> version;
  std::string label;
};

using VersionState = wire::ModelVersionStatus::State;

struct VersionReport {
  VersionState state = wire::ModelVersionStatus::START;
  // Why its last load failed.
  Status status;
  // Null unless it is available.
  std::shared_ptr<Servable> servable;
};

struct ModelReport {
  std::shared_ptr<ModelTraffic> traffic;
  std::string base_path;
  std::map<std::string, int64_t> labels;
  // The highest first.
  std::map<int64_t, VersionReport, std::greater<>> versions;
};

struct ModelSetOptions {
  using Seconds = std::chrono::duration<double>;

  LoadOptions load;
  QueueLimits queue;
  // How often folders are listed and `config_path` is read again. Zero or less is never.
  Seconds folder_period{1};
  Seconds config_period{0};
  std::string config_path;
  // For a version that failed and has not changed. One that changes is always tried again.
  int most_retries = 5;
  Seconds retry_period{60};
  bool allows_labels_for_unavailable = false;
  // Whether the constructor throws for a model that has no version to serve, even if waiting might help.
  bool needs_versions = false;
};

class ModelSet {
 public:
  // Loads the models on this thread. It throws if one has no version to serve and waiting would not help.
  ModelSet(ModelSetOptions options, std::vector<ModelConfig> models);
  // Waits for a load that is under way.
  ~ModelSet();

  // Makes these the models, and loads them on this thread. Unless it refuses a label, the change stands even
  // if it then throws, which it does for a model that has no version to serve.
  void Configure(std::vector<ModelConfig> models);
  // Looks at every model's folder now, and frees the versions that have drained.
  void Refresh();

  // These throw NOT_FOUND, or INVALID_ARGUMENT for an unknown label.
  std::shared_ptr<Servable> Find(const ModelChoice& choice) const;
  // With a version or a label, only that version.
  ModelReport Report(const ModelChoice& choice) const;

  std::vector<ModelReport> ReportAll() const;
  // Null for an unknown model.
  std::shared_ptr<ModelTraffic> FindTraffic(std::string_view name) const;
  // Whether every model has a version to serve.
  bool IsReady() const;

 private:
  // What is known of a version's files.
  struct Attempt {
    // The folder and the settings that it is loaded from.
    std::string source;
    // A file that is still being copied may load, so assets are watched for a while.
    uint64_t assets = 0;
    Clock::time_point watched_until;
    // The same with a fingerprint, of the last failure.
    std::string failed_source;
    int retries = 0;
    Clock::time_point next_retry;
  };
  struct Entry : ModelReport {
    std::shared_ptr<Servable> Newest() const;

    // Absent once the model is removed.
    std::optional<ModelConfig> config;
    std::map<int64_t, Attempt> attempts;
    // Why its folder gives no version.
    Status problem;
  };

  // These need `mutex_` or `work_mutex_`.
  const Entry& EntryOf(std::string_view name) const;
  static std::optional<int64_t> VersionOf(const Entry& entry, const ModelChoice& choice);
  static Status WhyUnavailable(const Entry& entry);
  void CheckLabels(const ModelConfig& config) const;

  // These need `work_mutex_`.
  void Apply(std::vector<ModelConfig> models);
  void Update(Entry& entry);
  // Returns whether the version is available afterwards.
  bool Provide(Entry& entry, int64_t version, const std::string& folder);
  void Retire(Entry& entry, const std::set<int64_t>& kept);
  void FreeDrained();
  void Watch();
  // Only a change counts, so that the file does not undo another caller's Configure.
  void FollowConfigFile();

  const ModelSetOptions options_;
  // Whoever changes the entries holds both, and may read them with this one alone.
  std::mutex work_mutex_;
  mutable std::shared_mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<std::shared_ptr<Servable>> draining_;
  // Only the watcher uses it.
  std::vector<ModelConfig> models_in_file_;
  // Null during the first load, which no request competes with.
  ThreadBudget* load_budget_ = nullptr;
  std::condition_variable changed_;
  bool is_stopping_ = false;
  std::thread watcher_;
};

}  // namespace runnel::serving
