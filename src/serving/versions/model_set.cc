#include "serving/versions/model_set.h"

#include <algorithm>

#include "base/allocator.h"
#include "base/low_priority.h"
#include "base/own_thread.h"
#include "base/paths.h"
#include "formats/model_folder.h"
#include "serving/model/printable.h"
#include "serving/versions/fingerprint.h"

namespace runnel::serving {
namespace {

using Versions = wire::ModelVersionStatus;

constexpr std::chrono::milliseconds kDrainCheckPeriod(20);
constexpr std::chrono::seconds kAssetWatchTime(60);
// How far down a folder of old versions the search for a good one goes.
constexpr int kMostBrokenTried = 4;
constexpr int kMostEndedVersions = 16;
constexpr int kMostRemovedModels = 64;
// The share of the threads that loading may take from requests.
constexpr int kThreadsPerLoadThread = 4;

Clock::time_point After(ModelSetOptions::Seconds time) {
  const ModelSetOptions::Seconds bounded = std::min<ModelSetOptions::Seconds>(time, std::chrono::years(1));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(bounded);
}

Clock::time_point NextPoll(ModelSetOptions::Seconds period) {
  return period.count() > 0 ? After(period) : Clock::time_point::max();
}

std::string NameOfVersion(const ModelTraffic& traffic, int64_t version) {
  return Printable(Cat("version ", version, " of '", traffic.name, "'"));
}

}  // namespace

std::shared_ptr<Servable> ModelSet::Entry::Newest() const {
  for (const auto& [number, version] : versions) {
    if (version.servable != nullptr) return version.servable;
  }
  return nullptr;
}

ModelSet::ModelSet(ModelSetOptions options, std::vector<ModelConfig> models)
    : options_(std::move(options)), models_in_file_(models) {
  const std::lock_guard lock(work_mutex_);
  Apply(std::move(models));
  for (const auto& [name, entry] : entries_) {
    const Status status = WhyUnavailable(entry);
    const bool may_heal = options_.folder_period.count() > 0 && status.code() != Code::kUnimplemented &&
                          (entry.versions.empty() || options_.most_retries > 0);
    if (!may_heal || options_.needs_versions) ThrowIfError(status);
    if (entry.config && status.ok()) CheckLabels(*entry.config);
  }
  static ThreadBudget budget;
  budget.limit = std::max(1, ThreadCount() / kThreadsPerLoadThread);
  load_budget_ = &budget;
  watcher_ = StartThread("runnel-loader", [this] { Watch(); });
}

ModelSet::~ModelSet() {
  std::unique_lock lock(work_mutex_);
  is_stopping_ = true;
  lock.unlock();
  changed_.notify_one();
  watcher_.join();
}

void ModelSet::Configure(std::vector<ModelConfig> models) {
  const std::lock_guard lock(work_mutex_);
  for (const ModelConfig& config : models) CheckLabels(config);
  Apply(std::move(models));
  changed_.notify_one();
  for (const auto& [name, entry] : entries_) {
    if (entry.config) ThrowIfError(WhyUnavailable(entry));
  }
}

void ModelSet::Refresh() {
  const std::lock_guard lock(work_mutex_);
  for (auto& [name, entry] : entries_) Update(entry);
  FreeDrained();
  changed_.notify_one();
}

// A label that is in use may move only to a version that is ready for its requests.
void ModelSet::CheckLabels(const ModelConfig& config) const {
  const auto found = entries_.find(config.name);
  const ModelReport none;
  const ModelReport& now = found != entries_.end() ? found->second : none;
  for (const auto& [label, number] : config.labels) {
    const auto version = now.versions.find(number);
    if (version != now.versions.end() && version->second.servable != nullptr) continue;
    const auto old = now.labels.find(label);
    if (options_.allows_labels_for_unavailable && (old == now.labels.end() || old->second == number))
      continue;
    throw FailedPrecondition("the label '", label, "' names version ", number, " of '", config.name,
                             "', which is not available; have that loaded first");
  }
}

void ModelSet::Apply(std::vector<ModelConfig> models) {
  std::unique_lock lock(mutex_);
  for (auto& [name, entry] : entries_) entry.config.reset();
  for (ModelConfig& config : models) {
    Entry& entry = entries_[config.name];
    if (entry.traffic == nullptr) entry.traffic = std::make_shared<ModelTraffic>(config.name, options_.queue);
    entry.traffic->queue->SetThreads(config.threads);
    entry.base_path = config.base_path;
    entry.labels = config.labels;
    entry.config = std::move(config);
  }
  lock.unlock();
  for (auto& [name, entry] : entries_) {
    if (!entry.config) Retire(entry, {});
  }
  // A removed model's status is kept, for clients that wait to see it end.
  int removed = 0;
  lock.lock();
  std::erase_if(entries_,
                [&](const auto& entry) { return !entry.second.config && ++removed > kMostRemovedModels; });
  lock.unlock();
  for (auto& [name, entry] : entries_) Update(entry);
}

void ModelSet::Update(Entry& entry) {
  if (!entry.config) return;
  const ModelConfig& config = *entry.config;
  VersionFolders folders;
  Status problem = Capture([&] {
    folders = ListVersionFolders(config.base_path);
    // A SavedModel's own folder is its version 1.
    if (folders.empty() && !SavedModelFileIn(config.base_path).empty()) folders[1] = config.base_path;
  });
  if (!config.specific_versions.empty())
    std::erase_if(folders,
                  [&](const auto& folder) { return !config.specific_versions.contains(folder.first); });
  if (problem.ok() && folders.empty()) {
    problem =
        NotFound("'", config.base_path, "' holds no version to serve; put a SavedModel in a folder such as ",
                 JoinPath(config.base_path,
                          Cat(config.specific_versions.empty() ? 1 : *config.specific_versions.begin())))
            .status();
  }
  if (problem != entry.problem) {
    if (!problem.ok()) LogPrintable(ToStd(problem.message()));
    const std::lock_guard lock(mutex_);
    entry.problem = problem;
  }

  std::set<int64_t> chosen;
  int broken = 0;
  for (auto folder = folders.begin(); folder != folders.end() && chosen.size() < config.most_versions;
       ++folder) {
    const auto known = entry.versions.find(folder->first);
    const bool is_available = known != entry.versions.end() && known->second.servable != nullptr;
    if (!is_available && broken >= kMostBrokenTried && config.most_versions != SIZE_MAX) continue;
    Provide(entry, folder->first, folder->second) ? void(chosen.insert(folder->first)) : void(++broken);
  }
  // Whatever has happened to the folder, what is served stays until something else can be.
  if (!chosen.empty()) Retire(entry, chosen);

  int ended = 0;
  const std::lock_guard lock(mutex_);
  std::erase_if(entry.versions, [&](const auto& version) {
    if (version.second.state != Versions::END) return false;
    const bool is_retried = !version.second.status.ok() && folders.contains(version.first);
    if (is_retried || ++ended <= kMostEndedVersions) return false;
    entry.attempts.erase(version.first);
    return true;
  });
}

bool ModelSet::Provide(Entry& entry, int64_t number, const std::string& folder) {
  const ModelConfig& config = *entry.config;
  std::unique_lock lock(mutex_);
  VersionReport& version = entry.versions[number];
  lock.unlock();
  Attempt& attempt = entry.attempts[number];
  const bool is_available = version.servable != nullptr;
  const std::string source = Cat(folder, "\n", config.precision);
  const std::string assets = JoinPath(folder, "assets");
  if (is_available && source == attempt.source &&
      (Clock::now() > attempt.watched_until || FingerprintFolder(assets) == attempt.assets)) {
    return true;
  }
  const std::string files = Cat(source, "\n", FingerprintFolder(folder));
  if (files != attempt.failed_source) {
    attempt.retries = 0;
  } else if (attempt.retries < options_.most_retries && Clock::now() >= attempt.next_retry) {
    ++attempt.retries;
  } else {
    return is_available;
  }

  FreeDrained();
  lock.lock();
  if (!is_available) version.state = Versions::LOADING;
  lock.unlock();
  const Clock::time_point start = Clock::now();
  const uint64_t assets_before = FingerprintFolder(assets);
  std::shared_ptr<Servable> servable;
  const auto load = [&] {
    const BudgetScope counted(load_budget_);
    servable = LoadVersion(options_.load, config, entry.traffic, number, folder, entry.Newest().get());
    if (FingerprintFolder(assets) != assets_before) throw Unavailable("its assets changed as it was loaded");
  };
  const Status status = Capture([&] { load_budget_ != nullptr ? RunAtLowPriority(load) : load(); });
  ++(status.ok() ? entry.traffic->statistics.loads : entry.traffic->statistics.failed_loads);
  lock.lock();
  version.status = status;
  if (status.ok()) std::swap(version.servable, servable);
  version.state = version.servable != nullptr ? Versions::AVAILABLE : Versions::END;
  lock.unlock();
  if (servable != nullptr) draining_.push_back(std::move(servable));
  if (!status.ok()) {
    attempt.failed_source = files;
    attempt.next_retry = After(options_.retry_period);
    LogPrintable(Cat("cannot load version ", number, " of '", config.name, "': ", status.message()));
    return is_available;
  }
  attempt = {.source = source, .assets = assets_before, .watched_until = After(kAssetWatchTime)};
  LogInfo(Cat(NameOfVersion(*entry.traffic, number), " is available, after ",
              (Clock::now() - start) / std::chrono::milliseconds(1), " ms"));
  return true;
}

void ModelSet::Retire(Entry& entry, const std::set<int64_t>& kept) {
  const std::lock_guard lock(mutex_);
  for (auto& [number, version] : entry.versions) {
    if (version.servable == nullptr || kept.contains(number)) continue;
    draining_.push_back(std::move(version.servable));
    version = {.state = Versions::UNLOADING};
  }
}

// No new request can find these versions, so a sole owner stays one.
void ModelSet::FreeDrained() {
  for (std::shared_ptr<Servable>& servable : draining_) {
    if (servable.use_count() > 1) continue;
    const std::string name = servable->name();
    const int64_t number = servable->version();
    const std::string described = NameOfVersion(servable->traffic(), number);
    const auto free = [&] {
      servable.reset();
      ReleaseCachedBlocks();
    };
    // It fails only if no thread can be started.
    if (!Capture([&] { RunAtLowPriority(free); }).ok()) free();
    LogInfo(Cat(described, " is unloaded"));
    const std::lock_guard lock(mutex_);
    const auto entry = entries_.find(name);
    if (entry == entries_.end()) continue;
    const auto version = entry->second.versions.find(number);
    if (version != entry->second.versions.end() && version->second.state == Versions::UNLOADING)
      version->second.state = Versions::END;
  }
  std::erase(draining_, nullptr);
}

void ModelSet::Watch() {
  const auto poll = [this](Clock::time_point& due, ModelSetOptions::Seconds period,
                           void (ModelSet::*work)()) {
    if (Clock::now() < due) return;
    const Status status = Capture([&] { (this->*work)(); });
    if (!status.ok()) LogWarningOnce(Printable(ToStd(status.message())));
    due = NextPoll(period);
  };
  Clock::time_point next_listing = NextPoll(options_.folder_period);
  Clock::time_point next_reading = NextPoll(options_.config_period);
  std::unique_lock lock(work_mutex_);
  while (!is_stopping_) {
    const Clock::time_point next = std::min(next_listing, next_reading);
    changed_.wait_until(lock,
                        std::min(next, After(draining_.empty() ? std::chrono::hours(1) : kDrainCheckPeriod)));
    FreeDrained();
    lock.unlock();
    poll(next_listing, options_.folder_period, &ModelSet::Refresh);
    poll(next_reading, options_.config_period, &ModelSet::FollowConfigFile);
    lock.lock();
  }
}

void ModelSet::FollowConfigFile() {
  if (options_.config_path.empty()) return;
  const std::optional<std::vector<ModelConfig>> models = ReadModelConfigs(options_.config_path);
  if (!models || *models == models_in_file_) return;
  // So that whatever the file says next is applied, if this fails half way.
  models_in_file_.assign(1, ModelConfig());
  Configure(*models);
  models_in_file_ = *models;
}

const ModelSet::Entry& ModelSet::EntryOf(std::string_view name) const {
  Require(!name.empty(), "the request names no model; set model_spec.name");
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second;
  std::vector<std::string_view> known;
  for (const auto& [other, entry] : entries_) {
    if (entry.config) known.push_back(other);
  }
  throw NotFound("Servable not found: there is no model '", name, "'; ",
                 SuggestNames(name.substr(0, 200), known));
}

std::optional<int64_t> ModelSet::VersionOf(const Entry& entry, const ModelChoice& choice) {
  if (choice.label.empty()) return choice.version;
  const auto found = entry.labels.find(choice.label);
  Require(found != entry.labels.end(), "Unrecognized servable version label: the model '", choice.name,
          "' has no label '", choice.label, "'");
  return found->second;
}

Status ModelSet::WhyUnavailable(const Entry& entry) {
  if (entry.Newest() != nullptr) return {};
  const std::string context = Cat("the model '", entry.traffic->name, "' has no version to serve");
  if (!entry.config) return WithPrefix(absl::NotFoundError("it was removed from the configuration"), context);
  if (!entry.problem.ok()) return WithPrefix(entry.problem, context);
  for (const auto& [number, version] : entry.versions) {
    if (!version.status.ok()) return WithPrefix(version.status, Cat(context, ": version ", number));
  }
  return WithPrefix(absl::NotFoundError("it is loading"), context);
}

std::shared_ptr<Servable> ModelSet::Find(const ModelChoice& choice) const {
  const std::shared_lock lock(mutex_);
  const Entry& entry = EntryOf(choice.name);
  const std::optional<int64_t> number = VersionOf(entry, choice);
  if (!number) {
    if (std::shared_ptr<Servable> newest = entry.Newest()) return newest;
    throw NotFound("Servable not found: ", WhyUnavailable(entry).message());
  }
  const auto found = entry.versions.find(*number);
  if (found != entry.versions.end() && found->second.servable != nullptr) return found->second.servable;
  throw NotFound("Servable not found: version ", *number, " of '", choice.name,
                 "' is not available; the model's status lists its versions");
}

ModelReport ModelSet::Report(const ModelChoice& choice) const {
  const std::shared_lock lock(mutex_);
  const Entry& entry = EntryOf(choice.name);
  ModelReport report = static_cast<const ModelReport&>(entry);
  if (const std::optional<int64_t> number = VersionOf(entry, choice)) {
    std::erase_if(report.versions, [&](const auto& version) { return version.first != *number; });
    if (report.versions.empty())
      throw NotFound("Could not find version ", *number, " of model ", choice.name);
  }
  if (report.versions.empty()) throw NotFound(WhyUnavailable(entry).message());
  return report;
}

std::vector<ModelReport> ModelSet::ReportAll() const {
  const std::shared_lock lock(mutex_);
  std::vector<ModelReport> reports;
  for (const auto& [name, entry] : entries_) {
    if (entry.config) reports.push_back(entry);
  }
  return reports;
}

std::shared_ptr<ModelTraffic> ModelSet::FindTraffic(std::string_view name) const {
  const std::shared_lock lock(mutex_);
  const auto found = entries_.find(name);
  return found != entries_.end() ? found->second.traffic : nullptr;
}

bool ModelSet::IsReady() const {
  const std::shared_lock lock(mutex_);
  return std::ranges::all_of(
      entries_, [](const auto& entry) { return !entry.second.config || entry.second.Newest() != nullptr; });
}

}  // namespace runnel::serving
