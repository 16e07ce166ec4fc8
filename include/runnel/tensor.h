#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "runnel/dtype.h"
#include "runnel/status.h"

namespace runnel::v1 {

// A dense row-major array. It cannot be changed, and copies share the elements, so any threads may use it.
//
// Making one from bad arguments gives a tensor that holds the error: status() has it, and so does any step
// that is fed the tensor.
class RUNNEL_API Tensor {
 public:
  using Shape = std::vector<int64_t>;

  // A null tensor.
  Tensor() = default;

  // On the caller's own vector, array or span of numbers, with no copy. The elements must outlive the tensor,
  // and may change between steps but not during one. No step keeps them, and no output points into them.
  template <std::ranges::contiguous_range Elements>
  requires std::ranges::borrowed_range<Elements>
  static Tensor View(Elements&& elements, const Shape& shape) noexcept {
    return ViewBytes(DTypeOfNumbers<Elements>(), std::as_bytes(std::span(elements)), shape);
  }
  template <std::ranges::contiguous_range Elements>
  static Tensor Copy(const Elements& elements, const Shape& shape) noexcept {
    return CopyBytes(DTypeOfNumbers<Elements>(), std::as_bytes(std::span(elements)), shape);
  }
  // The same for any dtype of fixed size. A view's bytes must be aligned as the dtype's numbers are.
  static Tensor ViewBytes(DType dtype, std::span<const std::byte> bytes, const Shape& shape) noexcept;
  static Tensor CopyBytes(DType dtype, std::span<const std::byte> bytes, const Shape& shape) noexcept;
  static Tensor Strings(std::vector<std::string> elements, const Shape& shape) noexcept;

  // Unless it is ok, the dtype is kInvalid and the shape and the bytes are empty.
  Status status() const noexcept;
  DType dtype() const noexcept;
  // These three spans are valid while this tensor or a copy of it lives.
  std::span<const int64_t> shape() const noexcept;
  // Empty for strings, resources and variants.
  std::span<const std::byte> bytes() const noexcept;
  // INVALID_ARGUMENT unless T is the tensor's dtype. Strings are std::string.
  template <class T>
  Result<std::span<const T>> values() const noexcept {
    static_assert(kDTypeOf<T> != DType::kInvalid, "read such a tensor with bytes()");
    const Result<Untyped> found = ValuesOf(kDTypeOf<T>);
    if (!found) return found.status();
    return std::span(static_cast<const T*>(found->first), found->count);
  }

  // "float[2,2] [[1 2] [3 4]]", with at most 1,000 elements.
  std::string ToString() const;

 private:
  friend struct TensorAccess;
  struct Contents;
  struct Untyped {
    const void* first;
    size_t count;
  };

  template <class Elements>
  static constexpr DType DTypeOfNumbers() {
    using T = std::iter_value_t<std::ranges::iterator_t<Elements>>;
    static_assert(std::is_arithmetic_v<T> && kDTypeOf<T> != DType::kInvalid,
                  "use ViewBytes, CopyBytes or Strings");
    return kDTypeOf<T>;
  }
  Result<Untyped> ValuesOf(DType dtype) const noexcept;

  std::shared_ptr<const Contents> contents_;
};

// By name.
using Tensors = std::map<std::string, Tensor>;

}  // namespace runnel::v1
