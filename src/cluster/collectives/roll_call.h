#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cluster/collectives/step_collectives.h"

namespace runnel {

// Finding who holds a collective up. Each `done` gets a clause that names them, within about a second.
using Explanation = std::function<void(const std::string& clause)>;

// The first few, and how many more there are.
std::string ListSome(const std::vector<std::string>& names);

// `joined` is what the leader says.
std::string DescribeIncompleteGroup(const GroupRequest& request, const Cluster& cluster,
                                    const std::vector<std::string>& joined);
void ExplainIncompleteGroup(const CollectiveSetting& setting, const GroupRequest& request,
                            const Explanation& done);
// The clause is empty if every Runnel member has begun the instance.
void ExplainIncompleteInstance(const CollectiveSetting& setting, const std::shared_ptr<const Group>& group,
                               const std::string& instance, const Explanation& done);

// Fails the step on the other members' tasks, which might otherwise wait for each other.
void TellMembers(const CollectiveSetting& setting, const Group& group, const Status& failure);

}  // namespace runnel
