#include "gpu/gpu_destination.h"

#include "gpu/gpu_part.h"
#include "gpu/lowering/lower.h"

namespace runnel {
namespace {

// A variable's value, or what a loop or another device hands on unchanged. What the caller feeds is always
// sent.
bool MayBeWeight(Endpoint value) {
  while (IsOp(*value.node, "Identity") || IsOp(*value.node, "Enter") || IsOp(*value.node, "Switch"))
    value = value.node->inputs[0];
  const Node& source = *value.node;
  if (IsTransfer(source)) return !source.attrs.Bool("client_terminated");
  return IsOneOf(source.op, {"Const", "ReadVariableOp", "Variable", "VariableV2"});
}

}  // namespace

void GpuDestination::CheckNode(Node& node, const OffloadSurvey& survey) const {
  cuda::CheckLowering(node, survey);
}

std::shared_ptr<OffloadedPart> GpuDestination::Take(Piece piece, std::string_view device) const {
  GpuPart::InputRoles roles{.is_baked = std::vector<bool>(piece.inputs.size())};
  // By node id in the piece. Lowering needs a value, and so all that the value comes from, up to a shape.
  std::vector<bool> is_needed(piece.graph.size());
  for (auto node = piece.nodes.rbegin(); node != piece.nodes.rend(); ++node) {
    const bool passes_on = is_needed[(*node)->id] && !IsOneOf((*node)->op, {"Shape", "Size", "Rank"});
    for (int input = 0; input < std::ssize((*node)->inputs); ++input) {
      if (passes_on || cuda::NeedsValue(**node, input)) is_needed[(*node)->inputs[input].node->id] = true;
    }
  }
  for (size_t index = 0; index < piece.inputs.size(); ++index) {
    roles.is_baked[index] = is_needed[piece.arguments[index]->id];
    roles.may_stay.push_back(MayBeWeight(piece.inputs[index]));
  }
  return std::make_shared<GpuPart>(std::move(piece), std::move(roles), shared_from_this(),
                                   Cat(device, "/stream:all"));
}

Error ErrorFor(const cuda::Fault& fault) {
  using enum cuda::Fault::Kind;
  switch (fault.kind()) {
    case kNoGpu:
      return FailedPrecondition(fault.what());
    case kOutOfMemory:
      return ResourceExhausted(fault.what(),
                               "; use a smaller batch, free the GPU, or raise the limit in gpu_options");
    case kLost:
      return Internal(fault.what(),
                      "; CUDA now refuses this process, so the host runs later steps until it restarts");
    default:
      return Internal(fault.what(), "; run the step again, or on the CPU");
  }
}

}  // namespace runnel
