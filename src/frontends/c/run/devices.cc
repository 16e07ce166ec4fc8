#include "frontends/c/run/devices.h"

using namespace runnel;
using namespace runnel::c_api;

namespace {

const proto::DeviceAttributes& DeviceAt(const TF_DeviceList* list, int index) {
  const auto& devices = Need(list, "the list of devices").devices;
  Require(index >= 0 && index < std::ssize(devices), "there is no device ", index, "; the list has ",
          devices.size());
  return devices[index];
}

}  // namespace

void TF_DeleteDeviceList(TF_DeviceList* list) { delete list; }
int TF_DeviceListCount(const TF_DeviceList* list) {
  return list != nullptr ? static_cast<int>(list->devices.size()) : 0;
}

const char* TF_DeviceListName(const TF_DeviceList* list, int index, TF_Status* status) {
  return Report(status, [&] { return DeviceAt(list, index).name().c_str(); });
}

const char* TF_DeviceListType(const TF_DeviceList* list, int index, TF_Status* status) {
  return Report(status, [&] { return DeviceAt(list, index).device_type().c_str(); });
}

int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index, TF_Status* status) {
  return Report(
      status, [&] { return DeviceAt(list, index).memory_limit(); }, -1);
}

uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list, int index, TF_Status* status) {
  return Report(status, [&] { return DeviceAt(list, index).incarnation(); });
}
