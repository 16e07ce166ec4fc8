#include "tensor/constant_pool.h"

#include "base/memory_limit.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

// Zeros but for the last element.
Tensor EndingIn(float last, const Shape& shape = {1 << 20}) {
  Tensor value = Tensor::Zeros(DType::kFloat, shape);
  value.mutable_span<float>().back() = last;
  return value;
}

TEST(ConstantPool, SharesOnlyEqualBytesAndKeepsNothingAlive) {
  const int64_t before = MemoryInUse();
  {
    const Tensor first = ShareConstant(EndingIn(0));
    const Tensor square = ShareConstant(EndingIn(0, {1024, 1024}));
    EXPECT_EQ(square.raw(), first.raw());
    EXPECT_EQ(square.shape(), (Shape{1024, 1024}));
    EXPECT_FALSE(square.IsExclusive());
    EXPECT_NE(ShareConstant(EndingIn(-0.0F)).raw(), first.raw());
    EXPECT_TRUE(TensorsMatch(ShareConstant(EndingIn(1)), EndingIn(1)));
    EXPECT_NE(ShareConstant(EndingIn(0).VolatileClone()).raw(), first.raw());
  }
  EXPECT_LT(MemoryInUse() - before, 1 << 20);
}

}  // namespace
}  // namespace runnel::test
