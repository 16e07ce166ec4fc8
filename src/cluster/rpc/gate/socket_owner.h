#pragma once

#include <sys/types.h>

#include <iosfwd>
#include <optional>

#include "cluster/transport/ip_address.h"

namespace runnel {

// Whether a connection from `peer` to `own` comes from this network namespace. Throws if it cannot tell.
bool IsFromThisHost(const IpAddress& peer, const IpAddress& own);

// The user whose socket on this host is connected from `source` to `destination`. Empty if there is none, or
// if its process has closed it: the kernel then reports root.
std::optional<uid_t> OwnerOfSocket(const SocketAddress& source, const SocketAddress& destination);
// The same from the text of /proc/net/tcp or /proc/net/tcp6.
std::optional<uid_t> OwnerInSocketTable(std::istream& table, const SocketAddress& source,
                                        const SocketAddress& destination);

}  // namespace runnel
