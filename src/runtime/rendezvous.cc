#include "runtime/rendezvous.h"

#include <absl/strings/str_cat.h>

namespace runnel {

std::string RendezvousKey(const TransferEdge& edge, FramePosition position) {
  return absl::StrCat(edge.send_device, ";", absl::Hex(edge.send_incarnation, absl::kZeroPad16), ";",
                      edge.recv_device, ";", edge.tensor_name, ";", position.frame_id, ":",
                      position.iteration);
}

}  // namespace runnel
