#pragma once

#include <absl/synchronization/notification.h>

#include <thread>

namespace runnel {

// While it lives, and once a second has passed, a terminal on stderr shows how long a load has taken and how
// much it has read. The line is erased at the end.
class LoadProgress {
 public:
  LoadProgress();
  ~LoadProgress();

 private:
  void Show();

  absl::Notification is_done_;
  std::thread thread_;
};

}  // namespace runnel
