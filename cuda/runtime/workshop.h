#pragma once

#include <functional>
#include <vector>

#include "cuda/runtime/context.h"

namespace runnel::cuda {

// Puts work on the context's stream. It keeps alive the kernels and the memory that the work needs.
struct Launch {
  Launch& Then(const Launch& next);

  std::vector<std::function<void()>> calls;
  // Of the two blocks that all of a net's launches share. Scratch holds what one call hands to the next, and
  // the workspace is for a library within one call.
  size_t scratch_bytes = 0;
  size_t workspace_bytes = 0;
};

// One way to do some work. It throws a Fault if that way is closed.
using Candidate = std::function<Launch()>;

// Where a net's launches are made and timed. Its user holds the context's mutex.
class Workshop {
 public:
  Workshop(Context& shared, Net& loaded);

  // Views name the net's buffers, to which these add. A fixed buffer has its elements before anything is
  // tuned.
  View AddFixed(Type type, const Dims& sizes);
  View AddScratch(Type type, const Dims& sizes, size_t& scratch_bytes);
  void Place(int buffer, Address address, bool is_fixed);
  bool IsPlaced(int buffer) const { return places_[buffer].address.block != nullptr; }
  bool IsFixed(const View& view) const { return places_[view.buffer].is_fixed; }
  Address AddressOf(const View& view) const;
  Address AddressOf(const std::optional<View>& view) const { return view ? AddressOf(*view) : Address(); }

  Launch Kernel(const KernelSource& source, std::vector<Address> arguments, int* bad_index = nullptr);
  Launch MapKernel(const Map& map);

  // A form of `source` that `write` makes: now if the source is fixed, and else in scratch, as part of
  // `launch`.
  View Derive(const View& source, const Dims& sizes, Launch& launch,
              const std::function<Launch(const View&)>& write);

  void RunNow(const Launch& launch);
  // Times the candidates, unless work of this description has been timed before.
  Launch Fastest(const std::string& description, const std::vector<Candidate>& candidates);

  Context& context;
  Net& net;
  const std::shared_ptr<Block> scratch;
  const std::shared_ptr<Block> workspace;
  // An int, which a gather sets.
  const std::shared_ptr<char> bad_index;

 private:
  struct Placed {
    Address address;
    bool is_fixed = false;
  };

  // Frees the fixed buffers that `candidate` adds as soon as its launch is dropped.
  Launch Build(const Candidate& candidate);
  double Microseconds(const Launch& launch, double to_beat);

  std::vector<Placed> places_;
  // So that a kernel which only prepares weights, or loses a race, is not compiled again for the next layer.
  std::vector<CompiledKernel> kernels_;
};

// For descriptions of work.
std::string Describe(const Net& net, Work work);

}  // namespace runnel::cuda
