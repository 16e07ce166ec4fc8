#include "cuda/runtime/workshop.h"

#include <algorithm>
#include <cmath>

#include "cuda/plan/arena.h"

namespace runnel::cuda {

Launch& Launch::Then(const Launch& next) {
  calls.insert(calls.end(), next.calls.begin(), next.calls.end());
  scratch_bytes = std::max(scratch_bytes, next.scratch_bytes);
  workspace_bytes = std::max(workspace_bytes, next.workspace_bytes);
  return *this;
}

Workshop::Workshop(Context& shared, Net& loaded)
    : context(shared),
      net(loaded),
      scratch(std::make_shared<Block>(shared.heap, 0)),
      workspace(std::make_shared<Block>(shared.heap, 0)),
      bad_index(AllocatePinned(sizeof(int))),
      places_(loaded.buffers.size()) {}

void Workshop::Place(int buffer, Address address, bool is_fixed) {
  places_.resize(net.buffers.size());
  places_[buffer] = {std::move(address), is_fixed};
}

View Workshop::AddFixed(Type type, const Dims& sizes) {
  View view = net.AddBuffer(type, sizes);
  Place(view.buffer, {std::make_shared<Block>(context.heap, net.buffers.back().bytes())}, true);
  return view;
}

View Workshop::AddScratch(Type type, const Dims& sizes, size_t& scratch_bytes) {
  View view = net.AddBuffer(type, sizes);
  Place(view.buffer, {scratch, static_cast<int64_t>(scratch_bytes)}, false);
  scratch_bytes += Arena::Padded(net.buffers.back().bytes());
  scratch->Resize(std::max(scratch->bytes(), scratch_bytes));
  return view;
}

Address Workshop::AddressOf(const View& view) const {
  return places_[view.buffer].address + view.offset * SizeOf(net.TypeOf(view));
}

Launch Workshop::Kernel(const KernelSource& source, std::vector<Address> arguments, int* bad_index) {
  const int64_t blocks = (source.threads + source.block - 1) / source.block;
  if (blocks > INT32_MAX) throw Fault(Fault::Kind::kUnsupported, "a kernel would need over 2^31 blocks");
  kernels_.push_back(context.kernels.Get(source));
  return {{[compiled = kernels_.back(), arguments = std::move(arguments), bad_index, blocks,
            block = source.block, stream = cudaStream_t{context.stream}] {
    std::vector<void*> values;
    values.reserve(arguments.size() + 1);
    for (const Address& argument : arguments) values.push_back(argument.get());
    values.push_back(bad_index);
    std::vector<void*> pointers(values.size());
    for (size_t index = 0; index < values.size(); ++index) pointers[index] = &values[index];
    Check(cudaLaunchKernel(compiled.kernel, dim3(blocks), dim3(block), pointers.data(), 0, stream),
          "launching a kernel");
  }}};
}

Launch Workshop::MapKernel(const Map& map) {
  std::vector<int> buffers;
  const KernelSource source = MapSource(map, net, buffers);
  std::vector<Address> arguments;
  arguments.reserve(buffers.size());
  for (const int buffer : buffers) arguments.push_back(places_[buffer].address);
  return Kernel(source, std::move(arguments), reinterpret_cast<int*>(bad_index.get()));
}

View Workshop::Derive(const View& source, const Dims& sizes, Launch& launch,
                      const std::function<Launch(const View&)>& write) {
  const Type type = net.TypeOf(source);
  View derived = IsFixed(source) ? AddFixed(type, sizes) : AddScratch(type, sizes, launch.scratch_bytes);
  if (IsFixed(source)) {
    RunNow(write(derived));
  } else {
    launch.Then(write(derived));
  }
  return derived;
}

void Workshop::RunNow(const Launch& launch) {
  scratch->Resize(std::max(scratch->bytes(), launch.scratch_bytes));
  workspace->Resize(std::max(workspace->bytes(), launch.workspace_bytes));
  try {
    for (const auto& call : launch.calls) call();
  } catch (...) {
    // The calls that did start use memory that is about to be freed.
    cudaStreamSynchronize(context.stream);
    throw;
  }
  context.stream.Wait();
}

Launch Workshop::Build(const Candidate& candidate) {
  struct Restorer {
    ~Restorer() {
      workshop.net.buffers.resize(count);
      workshop.places_.resize(count);
    }
    Workshop& workshop;
    size_t count;
  };
  const Restorer restorer{*this, net.buffers.size()};
  return candidate();
}

// Short work is repeated within a graph, as a step would meet it, or the time would be that of launching.
double Workshop::Microseconds(const Launch& launch, double to_beat) {
  const Marker start;
  const Marker end;
  const auto time = [&](int repeats, int tries) {
    const Replay replay(context.stream, [&] {
      start.Record(context.stream, cudaEventRecordExternal);
      for (int repeat = 0; repeat < repeats; ++repeat) {
        for (const auto& call : launch.calls) call();
      }
      end.Record(context.stream, cudaEventRecordExternal);
    });
    double least = INFINITY;
    for (int trial = 0; trial < tries; ++trial) {
      replay.Launch(context.stream);
      context.stream.Wait();
      least = std::min(least, end.MicrosecondsSince(start) / repeats);
    }
    return least;
  };
  constexpr double kLongEnough = 200;
  RunNow(launch);
  const double rough = time(1, 1);
  return rough > 2 * to_beat + 10 ? rough : time(std::clamp(static_cast<int>(kLongEnough / rough), 1, 10), 3);
}

Launch Workshop::Fastest(const std::string& description, const std::vector<Candidate>& candidates) {
  std::optional<Fault> refusal;
  std::optional<Launch> best;
  double least = INFINITY;
  const auto known = context.choices.find(description);
  const std::optional<size_t> given =
      known != context.choices.end() ? std::optional(known->second) : context.forced_choice;
  for (size_t tried = 0; tried < candidates.size(); ++tried) {
    const size_t index = (given.value_or(0) + tried) % candidates.size();
    try {
      Launch launch = Build(candidates[index]);
      if (given || candidates.size() == 1) {
        RunNow(launch);
        return launch;
      }
      const double time = Microseconds(launch, least);
      if (time >= least) continue;
      least = time;
      best = std::move(launch);
      context.choices[description] = index;
    } catch (const Fault& fault) {
      if (IsContextLost(context.stream)) throw;
      if (!refusal || refusal->kind() != Fault::Kind::kOutOfMemory) refusal = fault;
    }
  }
  if (!best) throw refusal.value_or(Fault(Fault::Kind::kUnsupported, "no library has a kernel for it"));
  return *best;
}

std::string Describe(const Net& net, Work work) {
  std::string text = Text(work.index());
  const auto add = [&](const auto& numbers) {
    for (const int64_t number : numbers) text += Text(" ", number);
    text += ";";
  };
  ForEachView(work, [&](const View& view, bool /*is_written*/) {
    add(Dims{static_cast<int>(net.TypeOf(view)), view.offset % kAlignment});
    add(view.sizes);
    add(view.strides);
  });
  if (const auto* product = std::get_if<Product>(&work))
    add(Dims{static_cast<int>(product->epilogue.activation)});
  if (const auto* convolution = std::get_if<Convolution>(&work)) {
    const Window& window = convolution->window;
    for (const auto& pair : {window.stride, window.dilation, window.padding_before, window.padding_after})
      add(pair);
    add(Dims{static_cast<int>(convolution->epilogue.activation)});
  }
  return text;
}

}  // namespace runnel::cuda
