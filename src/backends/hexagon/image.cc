#include "backends/hexagon/image.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "runtime/offsets.h"

namespace runnel {
namespace {

using device::kAlignment;

int64_t Aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

// Bytes that one or more tensors share: those that are views of each other, or that overwrite each other.
struct Storage {
  Tensor constant;
  // In instructions, counted from one. The inputs are written at zero.
  Lifetime life;
  // It takes this one's place instead of having its own.
  int overwrites = -1;
};

struct Placed {
  int storage;
  DType dtype;
  Shape shape;
};

struct Step {
  device::Instruction instruction;
  std::vector<Placed> buffers;
  bool works_in_place;
};

class Planner {
 public:
  Planner(const CheckedTables& checked, Image& image) : checked_(checked), image_(image) {}

  void Run() {
    for (const Tables::Constant& constant : checked_.tables.constants)
      placed_[{constant.id, 0}] = AddConstant(TableValue::Of(constant));
    for (size_t index = 0; index < checked_.resolutions.size(); ++index)
      AddNode(checked_.tables.nodes[index], checked_.resolutions[index]);
    for (const Tables::Edge edge : checked_.input_edges) ports_.push_back(placed_.at(edge));
    for (const Tables::Edge edge : checked_.output_edges)
      KeepUntil(ports_.emplace_back(placed_.at(edge)), std::ssize(steps_) + 1);
    for (size_t index = 0; index < steps_.size(); ++index) TryInPlace(steps_[index], index + 1);
    WriteImage(PlaceInArena());
  }

 private:
  Placed AddConstant(const TableValue& value) {
    storages_.push_back({value.constant});
    return {static_cast<int>(storages_.size() - 1), value.dtype, value.shape};
  }

  Placed AddTensor(DType dtype, const Shape& shape, int64_t time) {
    storages_.push_back({{}, {static_cast<size_t>(shape.elements() * PlainSize(dtype)), time, time + 1}});
    return {static_cast<int>(storages_.size() - 1), dtype, shape};
  }

  void KeepUntil(const Placed& tensor, int64_t time) {
    Lifetime& life = storages_[tensor.storage].life;
    life.end = std::max(life.end, time + 1);
  }

  // A rule may have added an operand, or put a larger, packed one in its place.
  Placed Operand(const Tables::Node& node, const Resolution& resolution, size_t index) {
    const TableValue& value = resolution.operands[index];
    if (index >= node.inputs.size()) return AddConstant(value);
    const Placed& given = placed_.at(node.inputs[index]);
    if (value.bytes() != given.shape.elements() * PlainSize(given.dtype)) return AddConstant(value);
    return {given.storage, value.dtype, value.dtype == DType::kInvalid ? Shape{0, 0, 0, 0} : value.shape};
  }

  void AddNode(const Tables::Node& node, const Resolution& resolution) {
    const bool runs =
        resolution.instruction.has_value() &&
        std::ranges::any_of(resolution.outputs, [](const TableValue& output) { return output.bytes() > 0; });
    const int64_t time = runs ? std::ssize(steps_) + 1 : 0;
    std::vector<Placed> buffers;
    for (size_t index = 0; runs && index < resolution.operands.size(); ++index)
      KeepUntil(buffers.emplace_back(Operand(node, resolution, index)), time);
    for (int32_t port = 0; port < std::ssize(resolution.outputs); ++port) {
      const TableValue& value = resolution.outputs[port];
      const int source = resolution.sources[port];
      placed_[{node.id, port}] = buffers.emplace_back(
          source == Resolution::kOwnBuffer
              ? AddTensor(value.dtype, value.shape, time)
              : Placed{placed_.at(node.inputs[source]).storage, value.dtype, value.shape});
      ready_at_[{node.id, port}] = storages_[buffers.back().storage].life.begin;
    }
    if (!runs) return;
    if (resolution.scratch_bytes > 0)
      buffers.push_back(AddTensor(DType::kUInt8, {1, 1, 1, resolution.scratch_bytes}, time));
    steps_.push_back({*resolution.instruction, std::move(buffers), resolution.works_in_place});
    steps_.back().instruction.input_count = resolution.operands.size();
    image_.nodes.push_back(ToString(node));
  }

  int Owner(int storage) const {
    return storages_[storage].overwrites < 0 ? storage : storages_[storage].overwrites;
  }

  void TryInPlace(const Step& step, int64_t time) {
    if (!step.works_in_place) return;
    Storage& output = storages_[step.buffers[step.instruction.input_count].storage];
    for (uint32_t index = 0; index < step.instruction.input_count; ++index) {
      const int owner = Owner(step.buffers[index].storage);
      Storage& input = storages_[owner];
      if (input.constant.has_value() || input.life.bytes != output.life.bytes || input.life.end != time + 1)
        continue;
      input.life.end = output.life.end;
      output.overwrites = owner;
      return;
    }
  }

  void MeasureLive(const std::vector<Lifetime>& lives) {
    std::vector<std::pair<int64_t, int64_t>> changes(steps_.size() + 3);
    for (const Lifetime& life : lives) {
      for (const auto& [time, sign] : {std::pair(life.begin, 1), std::pair(life.end, -1)}) {
        changes[time].first += sign;
        changes[time].second += sign * static_cast<int64_t>(life.bytes);
      }
    }
    int64_t tensors = 0;
    int64_t bytes = 0;
    for (const auto& change : changes) {
      if ((tensors += change.first) > Image::kMostLiveTensors)
        throw ResourceExhausted("over ", Image::kMostLiveTensors,
                                " tensors are alive at once; transfer less of the graph");
      image_.live_bytes = std::max(image_.live_bytes, bytes += change.second);
    }
  }

  // Returns the arena's size.
  int64_t PlaceInArena() {
    std::vector<Storage*> owners;
    std::vector<Lifetime> lives;
    for (Storage& storage : storages_) {
      if (storage.life.bytes == 0 || storage.overwrites >= 0) continue;
      owners.push_back(&storage);
      lives.push_back(storage.life);
    }
    MeasureLive(lives);
    const size_t span = AssignOffsets(lives, kAlignment);
    for (size_t index = 0; index < owners.size(); ++index) owners[index]->life.offset = lives[index].offset;
    return span + kAlignment;
  }

  device::Buffer Describe(const Placed& tensor) const {
    const Storage& storage = storages_[Owner(tensor.storage)];
    device::Buffer buffer{static_cast<uint32_t>(storage.life.offset), storage.constant.has_value(),
                          static_cast<uint32_t>(PlainSize(tensor.dtype))};
    std::ranges::copy(tensor.shape, buffer.dims);
    return buffer;
  }

  void WriteImage(int64_t arena_bytes) {
    std::vector<Placed> buffers = ports_;
    for (Step& step : steps_) {
      step.instruction.first_buffer = buffers.size();
      buffers.insert(buffers.end(), step.buffers.begin(), step.buffers.end());
    }
    int64_t end = Aligned(sizeof(device::Header) + steps_.size() * sizeof(device::Instruction) +
                          buffers.size() * sizeof(device::Buffer));
    std::vector<const Storage*> constants;
    for (const Placed& buffer : buffers) {
      Storage& storage = storages_[buffer.storage];
      if (!storage.constant.has_value() || storage.life.offset != 0) continue;
      storage.life.offset = std::exchange(end, Aligned(end + storage.constant.byte_size()));
      constants.push_back(&storage);
    }
    end += kAlignment;
    if (std::max(end, arena_bytes) > INT32_MAX) {
      throw ResourceExhausted("the device would need ", end, " bytes for the model and ", arena_bytes,
                              " for its arena, and each must be under 2 GiB; use a smaller batch");
    }

    const auto memory = std::make_shared<DeviceMemory>(end);
    uint8_t* next = memory->data();
    const auto append = [&](const auto& record) {
      next = std::copy_n(reinterpret_cast<const uint8_t*>(&record), sizeof(record), next);
    };
    append(device::Header{device::kImageMagic, static_cast<uint32_t>(end), static_cast<uint32_t>(arena_bytes),
                          static_cast<uint32_t>(steps_.size()), static_cast<uint32_t>(image_.inputs.size()),
                          static_cast<uint32_t>(image_.outputs.size())});
    for (const Step& step : steps_) append(step.instruction);
    for (const Placed& buffer : buffers) append(Describe(buffer));
    for (const Storage* storage : constants)
      std::memcpy(memory->data() + storage->life.offset, storage->constant.raw(),
                  storage->constant.byte_size());
    image_.bytes = memory;
    for (const auto& [edge, time] : ready_at_) {
      const Placed& tensor = placed_.at(edge);
      if (!storages_[tensor.storage].constant.has_value()) image_.sightings[edge] = {Describe(tensor), time};
    }
  }

  const CheckedTables& checked_;
  Image& image_;
  std::vector<Storage> storages_;
  std::map<Tables::Edge, Placed> placed_;
  std::map<Tables::Edge, uint32_t> ready_at_;
  std::vector<Placed> ports_;
  std::vector<Step> steps_;
};

}  // namespace

DeviceMemory::DeviceMemory(size_t bytes)
    : block_(std::calloc(bytes + kAlignment, 1), std::free), size_(bytes) {
  if (block_ == nullptr) throw ResourceExhausted("cannot allocate ", bytes, " bytes; use a smaller batch");
  data_ = static_cast<uint8_t*>(block_.get()) + kAlignment -
          reinterpret_cast<uintptr_t>(block_.get()) % kAlignment;
}

Image::Image(const CheckedTables& checked) : inputs(checked.tables.inputs), outputs(checked.tables.outputs) {
  Planner(checked, *this).Run();
}

void Image::ThrowIfFault(device::Fault fault, uint32_t instruction) const {
  const std::string_view node =
      instruction < nodes.size() ? nodes[instruction] : std::string_view("the device");
  switch (fault) {
    case device::Fault::kNone:
      return;
    case device::Fault::kIndexOutOfRange:
      throw InvalidArgument(node, ": an index is out of range; check the inputs");
    case device::Fault::kBadRange:
      throw InvalidArgument(node,
                            ": a quantisation range is reversed, or leaves zero out; check its min and max");
    default:
      throw Internal("the executor refused its image, with fault ", static_cast<uint32_t>(fault),
                     "; rebuild Runnel");
  }
}

}  // namespace runnel
