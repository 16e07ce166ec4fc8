#include "gpu/devices.h"

#include <google/protobuf/text_format.h>

#include "proto/config.pb.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

// Two cards of 1,000 MiB. It notes "card:MiB" for each device, with a ! if that is reserved.
struct TwoCards : cuda::Engine {
  std::vector<cuda::Card> ListCards() const override {
    return {{"first", 1000 << 20}, {"second", 1000 << 20}};
  }
  std::shared_ptr<cuda::Gpu> Open(const cuda::GpuOptions& options) const override {
    opened += Cat(options.card, ":", options.memory_limit >> 20, options.reserves_memory ? "! " : " ");
    return nullptr;
  }
  mutable std::string opened;
};

std::string Opened(const std::string& text) {
  proto::ConfigProto config;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &config));
  const TwoCards engine;
  OpenGpus(engine, config, "");
  return engine.opened;
}

TEST(GpuDevices, FollowTheConfiguration) {
  const std::pair<const char*, const char*> rows[] = {
      {"", "0:0 1:0 "},
      {"device_count { key: 'GPU' value: 0 }", ""},
      {"device_count { key: 'GPU' value: 1 } gpu_options { visible_device_list: '1,0' }", "1:0 "},
      {"gpu_options { per_process_gpu_memory_fraction: 0.25 }", "0:250! 1:250! "},
      {"gpu_options { per_process_gpu_memory_fraction: 0.25 allow_growth: true }", "0:250 1:250 "},
      {"gpu_options { per_process_gpu_memory_fraction: 1 }", "0:1000 1:1000 "},
      {"gpu_options { experimental { virtual_devices { memory_limit_mb: [100, 200] } } }",
       "0:100! 0:200! 1:0 "},
      {"gpu_options { visible_device_list: '1' experimental { num_virtual_devices_per_gpu: 2 } }",
       "1:500 1:500 "}};
  for (const auto& [text, expected] : rows) EXPECT_EQ(Opened(text), expected) << text;
}

TEST(GpuDevices, RefuseWhatCannotBe) {
  const std::tuple<const char*, Code, const char*> rows[] = {
      {"visible_device_list: '2'", Code::kInvalidArgument, "from 0 to 1"},
      {"visible_device_list: '0,0'", Code::kInvalidArgument, "at most once"},
      {"per_process_gpu_memory_fraction: nan", Code::kInvalidArgument, "from 0 to 1"},
      {"per_process_gpu_memory_fraction: 2", Code::kUnimplemented, "the host's memory"},
      {"experimental { use_unified_memory: true }", Code::kUnimplemented, "the host's memory"},
      {"experimental { num_virtual_devices_per_gpu: 1000000 }", Code::kInvalidArgument, "at most 64"},
      {"experimental { virtual_devices { memory_limit_mb: 2000 } }", Code::kInvalidArgument,
       "the 1000 that the card has"}};
  for (const auto& row : rows)
    EXPECT_TRUE(Fails([&] { Opened(Cat("gpu_options { ", std::get<0>(row), " }")); }, std::get<1>(row),
                      std::get<2>(row)));
}

}  // namespace
}  // namespace runnel::test
