#include "ops/data/read_ahead.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <list>

#include "base/cores.h"
#include "base/scheduler.h"

namespace runnel::data {
namespace {

struct Limits {
  size_t elements;
  size_t bytes;
};
constexpr Limits kAskedLimits{1 << 16, 1 << 30};
constexpr Limits kTunedLimits{256, 64 << 20};

// After so many jobs in a row that took less than waking a thread does, the producer runs them itself.
constexpr int kBriefJobs = 16;
constexpr std::chrono::microseconds kBriefTime(10);

}  // namespace

class ReadAhead::Producer : public Pump {
 public:
  Producer(IteratorPtr input, ReadAheadOptions options)
      : Pump(options.lanes),
        input_(std::move(input)),
        options_(std::move(options)),
        job_lanes_(options_.job ? LanesFor(options_.parallel_jobs) : nullptr),
        is_tuned_(options_.capacity == kAutotune),
        limits_(is_tuned_ ? kTunedLimits : kAskedLimits),
        capacity_(is_tuned_ ? 2 * options_.parallel_jobs : options_.capacity) {
    capacity_ = std::min(capacity_, limits_.elements);
    set_caller({std::make_shared<Step>()});
  }

  void Begin(const Caller& reader) {
    caller().step->numa_node = reader.step->numa_node;
    set_caller({.step = caller().step, .pipeline = reader.pipeline});
    keeps_order_ = IsKept(options_.order, reader);
    Wake();
  }

  Pull Take(Pump& reader, Element& out) {
    std::unique_lock lock(mutex_);
    const bool was_saving = std::exchange(is_saving_, false);
    saved_input_.reset();
    const auto last = keeps_order_ && !entries_.empty() ? std::next(entries_.begin()) : entries_.end();
    const auto ready =
        std::find_if(entries_.begin(), last, [](const Entry& entry) { return entry.is_ready; });
    Outcome outcome{has_ended_ && entries_.empty() ? Pull::kEnd : Pull::kPending};
    if (ready != last) {
      outcome = std::move(ready->outcome);
      bytes_ -= ready->bytes;
      entries_.erase(ready);
    } else if (outcome.pull == Pull::kPending) {
      reader_ = reader.weak_from_this();
      // A buffer that was full and is now dry was too small.
      if (is_tuned_ && std::exchange(was_full_, false)) capacity_ = std::min(2 * capacity_, limits_.elements);
    }
    // Cheap elements are made in bursts, which saves wake-ups. A job that is worth a thread starts at once.
    const bool has_long_jobs = options_.job && brief_jobs_ < kBriefJobs;
    const bool resumes = (has_long_jobs || entries_.size() <= capacity_ / 2) && Unstall();
    lock.unlock();
    if (resumes || was_saving) Wake();
    return outcome.HandOver(out);
  }

  // A producer that has begun saves its input itself, once its jobs have ended, and rests until Take.
  void Transfer(State& state, bool has_begun) {
    Outcome input = has_begun || state.is_restoring() ? Outcome() : Save(*input_, state.pump());
    std::unique_lock lock(mutex_);
    if (has_begun && !saved_input_) {
      is_saving_ = true;
      reader_ = state.pump().weak_from_this();
      lock.unlock();
      Wake();
      return state.Postpone();
    }
    if (has_begun) input = *saved_input_;
    Element flat;
    if (input.HandOver(flat) == Pull::kPending) return state.Postpone();
    std::vector<Outcome> ready;
    for (const Entry& entry : entries_) ready.push_back(entry.outcome);
    state.Of("read-ahead buffer").Keep(ready, has_ended_, flat);
    if (!state.is_restoring()) return;
    for (Outcome& outcome : ready) Fill(entries_.emplace_back(), std::move(outcome));
    Restore(*input_, std::move(flat));
  }

 private:
  struct Entry {
    Outcome outcome;
    bool is_ready = false;
    size_t bytes = 0;
  };
  using Place = std::list<Entry>::iterator;

  bool IsFull() const { return entries_.size() >= capacity_ || bytes_ >= limits_.bytes; }
  bool HasRoom() const { return !has_ended_ && !IsFull() && running_ < options_.parallel_jobs; }
  bool Unstall() { return HasRoom() && std::exchange(is_stalled_, false); }

  void Work() override {
    while (true) {
      {
        std::unique_lock lock(mutex_);
        if (is_saving_) return SaveInput(lock);
        was_full_ |= IsFull();
        is_stalled_ = !HasRoom();
        if (is_stalled_) return;
      }
      Outcome outcome = Outcome::Of(*input_, *this);
      if (outcome.pull == Pull::kPending) return;
      std::unique_lock lock(mutex_);
      if (outcome.pull == Pull::kEnd) {
        has_ended_ = true;
        return WakeReader(lock);
      }
      const auto place = entries_.emplace(entries_.end());
      if (options_.job && outcome.status.ok()) {
        ++running_;
        lock.unlock();
        Launch(place, std::move(outcome.element));
      } else {
        Fill(*place, std::move(outcome));
        WakeReader(lock);
      }
    }
  }

  void SaveInput(std::unique_lock<std::mutex>& lock) {
    if (running_ > 0 || saved_input_) return;
    lock.unlock();
    Outcome saved = Save(*input_, *this);
    lock.lock();
    if (saved.pull == Pull::kPending || !is_saving_) return;
    saved_input_ = std::move(saved);
    WakeReader(lock);
  }

  void Launch(Place place, Element element) {
    if (brief_jobs_ >= kBriefJobs) return RunJob(place, std::move(element));
    job_lanes_->Run([this, self = shared_from_this(), place, element = std::move(element)]() mutable {
      RunJob(place, std::move(element));
    });
  }

  void RunJob(Place place, Element element) {
    const auto start = std::chrono::steady_clock::now();
    options_.job(caller(), std::move(element),
                 [this, self = shared_from_this(), place, start](Outcome outcome) {
                   const bool was_brief = std::chrono::steady_clock::now() - start < kBriefTime;
                   std::unique_lock lock(mutex_);
                   brief_jobs_ = was_brief ? std::min(brief_jobs_ + 1, kBriefJobs) : 0;
                   --running_;
                   Fill(*place, std::move(outcome));
                   const bool resumes = Unstall() || is_saving_;
                   WakeReader(lock);
                   if (resumes) Wake();
                 });
  }

  void Fill(Entry& entry, Outcome outcome) {
    const size_t bytes = ByteSize(outcome.element);
    entry = {std::move(outcome), true, bytes};
    bytes_ += bytes;
  }

  // Releases the lock.
  void WakeReader(std::unique_lock<std::mutex>& lock) {
    const bool has_news = !keeps_order_ || entries_.empty() || entries_.front().is_ready;
    const std::shared_ptr<Pump> reader = has_news ? std::exchange(reader_, {}).lock() : nullptr;
    lock.unlock();
    if (reader) reader->Wake();
  }

  const IteratorPtr input_;
  const ReadAheadOptions options_;
  const std::shared_ptr<Lanes> job_lanes_;
  const bool is_tuned_;
  const Limits limits_;
  std::atomic<int> brief_jobs_{0};
  bool keeps_order_ = true;

  std::mutex mutex_;
  std::list<Entry> entries_;
  std::weak_ptr<Pump> reader_;
  size_t capacity_;
  size_t bytes_ = 0;
  int64_t running_ = 0;
  bool has_ended_ = false;
  bool is_stalled_ = false;
  bool was_full_ = false;
  bool is_saving_ = false;
  std::optional<Outcome> saved_input_;
};

Order OrderOf(const Attrs& attrs) {
  using enum Order;
  if (attrs.Has("deterministic"))
    return std::array{kKept, kFree,
                      kAsOptionsSay}[attrs.Choice("deterministic", {"true", "false", "default"})];
  return !attrs.Has("sloppy") ? kKept : attrs.Bool("sloppy") ? kFree : kAsOptionsSay;
}

bool IsKept(Order order, const Pump::Caller& caller) {
  return order == Order::kKept ||
         (order == Order::kAsOptionsSay && caller.pipeline->options().is_deterministic);
}

ReadAheadOptions ReadAheadOptions::Tuned() {
  return {.parallel_jobs = std::min<int64_t>(CoresInMask(), kMaxParallelCalls)};
}

ReadAheadOptions ReadAheadOptions::ForCalls(const Dataset& dataset, int parallelism_input) {
  ReadAheadOptions options = Tuned();
  options.order = OrderOf(dataset.attrs());
  if (dataset.Int(parallelism_input, "num_parallel_calls") != kAutotune) {
    options.capacity = options.parallel_jobs =
        std::min(dataset.Positive(parallelism_input, "num_parallel_calls"), kMaxParallelCalls);
  }
  return options;
}

ReadAhead::ReadAhead(IteratorPtr input, ReadAheadOptions options)
    : producer_(std::make_shared<Producer>(std::move(input), std::move(options))) {}

// Whatever is under way stops, and the last of it frees the producer.
ReadAhead::~ReadAhead() {
  producer_->caller().step->cancellation.Cancel(Cancelled("the iterator was deleted").status());
}

void ReadAhead::Begin(const Pump& reader) {
  has_begun_ = true;
  producer_->Begin(reader.caller());
}

void ReadAhead::Transfer(State& state) { producer_->Transfer(state, has_begun_); }

Pull ReadAhead::Advance(Pump& pump, Element& out) {
  if (!has_begun_) Begin(pump);
  return producer_->Take(pump, out);
}

Opener InParallel(Opener input, ReadAheadOptions options, std::function<Element(const Element&)> work) {
  options.job = [work = std::move(work)](const Pump::Caller& /*caller*/, const Element& element,
                                         const ReadAheadOptions::Done& done) {
    Outcome outcome;
    outcome.status = Capture([&] { outcome.element = work(element); });
    done(std::move(outcome));
  };
  return [input = std::move(input), options = std::move(options)] {
    return std::make_unique<ReadAhead>(input(), options);
  };
}

std::shared_ptr<Lanes> LanesFor(int64_t parallel_calls) {
  return std::make_shared<Lanes>(std::min(parallel_calls, int64_t{2} * ThreadCount()));
}

}  // namespace runnel::data
