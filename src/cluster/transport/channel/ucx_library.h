#pragma once

#include <ucp/api/ucp.h>

#include "base/shared_library.h"

namespace runnel {

#define RUNNEL_UCX_FUNCTIONS(X) \
  X(ucp_config_modify)          \
  X(ucp_config_read)            \
  X(ucp_config_release)         \
  X(ucp_ep_close_nbx)           \
  X(ucp_ep_create)              \
  X(ucp_init_version)           \
  X(ucp_request_check_status)   \
  X(ucp_request_free)           \
  X(ucp_stream_data_release)    \
  X(ucp_stream_recv_data_nb)    \
  X(ucp_stream_send_nbx)        \
  X(ucp_worker_arm)             \
  X(ucp_worker_create)          \
  X(ucp_worker_destroy)         \
  X(ucp_worker_get_address)     \
  X(ucp_worker_get_efd)         \
  X(ucp_worker_progress)        \
  X(ucp_worker_release_address) \
  X(ucs_status_string)

// UCX is loaded when a channel first needs it, in a way that keeps it from taking over signals and the
// allocator.
struct UcxLibrary {
  // Throws UNAVAILABLE if it is not installed.
  static const UcxLibrary& Get();
  // Throws UNAVAILABLE unless `status` is UCS_OK.
  void Check(ucs_status_t status, const char* action) const;

  RUNNEL_UCX_FUNCTIONS(RUNNEL_DECLARE_FUNCTION)

 private:
  UcxLibrary();
};

}  // namespace runnel
