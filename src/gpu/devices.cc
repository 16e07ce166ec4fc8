#include "gpu/devices.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "base/log.h"
#include "base/parallel.h"
#include "proto/config.pb.h"

namespace runnel {
namespace {

constexpr char kLibraryVariable[] = "RUNNEL_CUDA_LIBRARY";
constexpr int kMostShares = 64;
constexpr double kMebibyte = 1 << 20;

void CopyInParallel(void* to, const void* from, size_t bytes) {
  constexpr size_t kPage = 4096;
  constexpr double kPageNs = 400;
  ParallelFor(static_cast<int64_t>((bytes + kPage - 1) / kPage), kPageNs, [&](size_t first, size_t last) {
    std::memcpy(static_cast<char*>(to) + first * kPage, static_cast<const char*>(from) + first * kPage,
                std::min(last * kPage, bytes) - first * kPage);
  });
}

int64_t MostGpus(const proto::ConfigProto& config) {
  int64_t most = INT64_MAX;
  for (const auto& entry : config.device_count()) {
    if (entry.key() == "GPU") most = entry.value();
  }
  return most;
}

std::vector<int> VisibleCards(const std::string& list, int count) {
  std::vector<int> cards(list.empty() ? count : 0);
  std::iota(cards.begin(), cards.end(), 0);
  for (const absl::string_view word : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    int card = 0;
    Require(
        absl::SimpleAtoi(word, &card) && card >= 0 && card < count && std::ranges::count(cards, card) == 0,
        "visible_device_list is '", list, "'; list numbers from 0 to ", count - 1, ", each at most once");
    cards.push_back(card);
  }
  return cards;
}

// The memory limit of each device on a card, which is at `position` among the visible ones. Zero is no limit.
std::vector<uint64_t> Shares(const proto::GPUOptions& options, int position, const cuda::Card& card) {
  const auto& experimental = options.experimental();
  const double fraction = options.per_process_gpu_memory_fraction();
  const auto whole = static_cast<double>(card.memory_bytes);
  Require(fraction >= 0, "per_process_gpu_memory_fraction is ", fraction, "; give a number from 0 to 1");
  if (fraction > 1 || experimental.use_unified_memory())
    throw Unimplemented(
        "a GPU cannot borrow the host's memory; turn use_unified_memory off, and keep "
        "per_process_gpu_memory_fraction within 1");
  std::vector<uint64_t> shares;
  if (position < experimental.virtual_devices_size()) {
    for (const float megabytes : experimental.virtual_devices(position).memory_limit_mb()) {
      Require(megabytes >= 1 && megabytes * kMebibyte <= whole, "a memory_limit_mb is ", megabytes,
              "; give from 1 to the ", card.memory_bytes >> 20, " that the card has");
      shares.push_back(static_cast<uint64_t>(megabytes * kMebibyte));
    }
  }
  const int count = shares.empty() ? std::max(experimental.num_virtual_devices_per_gpu(), 1)
                                   : static_cast<int>(shares.size());
  Require(count <= kMostShares, "gpu_options splits a card into ", count, " devices; ask for at most ",
          kMostShares);
  shares.resize(count, static_cast<uint64_t>(whole * (fraction > 0 || count == 1 ? fraction : 1) / count));
  return shares;
}

}  // namespace

const cuda::Engine& LoadCudaEngine() {
  const char* chosen = std::getenv(kLibraryVariable);
  // It is never unloaded, since CUDA keeps threads of its own.
  void* library = dlopen(chosen != nullptr ? chosen : "librunnel_cuda.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, cuda::kEngineSymbol) : nullptr;
  if (entry == nullptr) {
    throw FailedPrecondition(
        "cannot load the CUDA engine: ", dlerror(),
        "; build Runnel where CUDA 13 and cuDNN 9 are installed, and put their libraries on LD_LIBRARY_PATH");
  }
  return *reinterpret_cast<decltype(&cuda::runnel_cuda_engine_1)>(entry)();
}

Gpus OpenGpus(const cuda::Engine& engine, const proto::ConfigProto& config, std::string_view precision) try {
  const proto::GPUOptions& options = config.gpu_options();
  const std::vector<cuda::Card> cards = engine.ListCards();
  std::vector<int> visible = VisibleCards(options.visible_device_list(), static_cast<int>(cards.size()));
  visible.resize(std::clamp<int64_t>(MostGpus(config), 0, std::ssize(visible)));
  cuda::GpuOptions settings{.precision = precision == "half"   ? cuda::Precision::kHalf
                                         : precision == "tf32" ? cuda::Precision::kTf32
                                                               : cuda::Precision::kFloat,
                            .copy = CopyInParallel};
  Gpus gpus;
  for (int position = 0; position < std::ssize(visible); ++position) {
    const cuda::Card& card = cards[settings.card = visible[position]];
    const std::vector<uint64_t> shares = Shares(options, position, card);
    // CUDA itself takes some of a card, so the whole of one cannot be reserved.
    const uint64_t total = std::accumulate(shares.begin(), shares.end(), uint64_t{0});
    settings.reserves_memory = !options.allow_growth() && total > 0 && total < card.memory_bytes / 100 * 95;
    for (const uint64_t limit : shares) {
      settings.memory_limit = limit;
      gpus.push_back(std::make_shared<GpuDestination>(
          engine.Open(settings), cuda::Card{card.name, limit > 0 ? limit : card.memory_bytes}));
    }
  }
  return gpus;
} catch (const cuda::Fault& fault) {
  throw ErrorFor(fault);
}

Gpus OpenGpusIfAny(const proto::ConfigProto& config, std::string_view precision) {
  // CUDA's libraries take a while to load, so a machine with no driver is spared them.
  if (MostGpus(config) <= 0 ||
      (std::getenv(kLibraryVariable) == nullptr && dlopen("libcuda.so.1", RTLD_LAZY) == nullptr))
    return {};
  try {
    return OpenGpus(LoadCudaEngine(), config, precision);
  } catch (const Error& error) {
    if (error.code() != Code::kFailedPrecondition) throw;
    LogInfo(Cat("this task has no GPU: ", error.what()));
    return {};
  }
}

}  // namespace runnel
