// Vectors for the kernels, on the compiler's vector extension.
//
// The headers in this folder are compiled once for each instruction set, with its flags. So all
// that they define has internal linkage, and they call no inline function of the standard library:
// the linker would keep one copy of it, which might be the AVX-512 one.
//
// An instruction set is described by a struct with
//   kBytes                the size of a vector;
//   kRows, kVectors       the tile of C, which must fit in registers beside one row of B;
//   fma(a, b, c)          a * b + c, for vectors of float and of double.
#pragma once

#include <cstdint>

#define TW_INLINE [[gnu::always_inline]] inline
#define TW_UNROLL _Pragma("GCC unroll 16")

namespace tw::gemm {
namespace {

template <class T, int kBytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
  typedef T unaligned __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));
};

template <class Set, class T>
struct Simd {
  using Scalar = T;
  using Vector = typename VectorOf<T, Set::kBytes>::type;
  using Mask = decltype(Vector{} < Vector{});  // integers as wide as T
  static constexpr int kLanes = Set::kBytes / sizeof(T);

  TW_INLINE static Vector splat(T value) { return value - Vector{}; }
  TW_INLINE static Vector fma(Vector a, Vector b, Vector c) { return Set::fma(a, b, c); }

  TW_INLINE static Vector load(const T *from) {
    return *reinterpret_cast<const typename VectorOf<T, Set::kBytes>::unaligned *>(from);
  }
  TW_INLINE static void store(T *to, Vector value) {
    *reinterpret_cast<typename VectorOf<T, Set::kBytes>::unaligned *>(to) = value;
  }

  // These touch only the first `count` elements, of which there may be more than kLanes. The other
  // lanes load as zeros.
  TW_INLINE static Vector load(const T *from, int64_t count) {
    if (count >= kLanes) return load(from);
    if constexpr (requires { Set::load_first(from, count); }) {
      return Set::load_first(from, count);
    } else {
      Vector value{};
      for (int i = 0; i < count; ++i) value[i] = from[i];
      return value;
    }
  }
  TW_INLINE static void store(T *to, Vector value, int64_t count) {
    if (count >= kLanes) return store(to, value);
    if constexpr (requires { Set::store_first(to, value, count); }) {
      Set::store_first(to, value, count);
    } else {
      for (int i = 0; i < count; ++i) to[i] = value[i];
    }
  }
};

}  // namespace
}  // namespace tw::gemm
