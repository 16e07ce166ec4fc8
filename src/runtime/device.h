#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file_access.h"
#include "graph/attrs.h"
#include "runtime/resources.h"

namespace runnel {

class Destination;

// Where a session's kernels run, and the state that they can reach.
struct Device {
  std::string name = "/job:localhost/replica:0/task:0/device:CPU:0";
  std::string default_container = "localhost";
  // Variables and anything with a shared_name. Sessions that are not isolated hold the same object.
  std::shared_ptr<Resources> shared_resources = std::make_shared<Resources>();
  // What belongs to one node across all of a session's graphs: an unnamed queue, a random stream.
  std::shared_ptr<Resources> session_resources = std::make_shared<Resources>();
  FileAccess files;
  int numa_node = -1;
  // For a GPU: it takes what it can of the nodes that are placed here, and the host runs the rest.
  std::shared_ptr<const Destination> destination;
  // A task's first device holds the others, each with state of its own.
  std::vector<Device> siblings;

  // A name that no sibling has stands for this device.
  const Device& Named(std::string_view full_name) const {
    for (const Device& sibling : siblings) {
      if (sibling.name == full_name) return sibling;
    }
    return *this;
  }
};

struct ResourceName {
  std::string container;
  std::string name;
};

// From a node's `container` and `shared_name`, which default to the device's container and the node's name.
inline ResourceName NameOfResource(const std::string& node_name, const Attrs& attrs, const Device& device) {
  const std::string& container = attrs.String("container");
  const std::string& name = attrs.String("shared_name");
  return {container.empty() ? device.default_container : container, name.empty() ? node_name : name};
}

}  // namespace runnel
