#include "backend/cpu/convert.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "backend/cpu/features.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/minifloat.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tw {
namespace {

// A bool in a file may be any byte, but a C++ bool must be 0 or 1.
struct Bool {
  uint8_t byte;
};

template <class T>
struct Complex {
  T real, imaginary;
};

template <class T>
concept Narrow = requires(T value) { value.widened(); };

template <std::integral To, class From>
[[gnu::always_inline]] inline To saturated(From value) {
  constexpr To kMin = std::numeric_limits<To>::min(), kMax = std::numeric_limits<To>::max();
  if constexpr (std::is_integral_v<From>) {
    return std::cmp_less(value, kMin)      ? kMin
           : std::cmp_greater(value, kMax) ? kMax
                                           : static_cast<To>(value);
  } else {
    // Both bounds are powers of two or zero, so `From` represents them exactly.
    constexpr From kLow = static_cast<From>(kMin), kPastHigh = static_cast<From>(kMax / 2 + 1) * 2;
    const From inside = value > kLow && value < kPastHigh ? value : 0;
    return value <= kLow ? kMin : value >= kPastHigh ? kMax : static_cast<To>(inside);
  }
}

template <class To, class From>
[[gnu::always_inline]] inline To cast(From value) {
  if constexpr (std::is_same_v<To, Complex<From>>) {
    return {value, {}};
  } else if constexpr (std::is_same_v<From, Bool>) {
    return value.byte != 0;
  } else if constexpr (Narrow<From>) {
    return value.widened();
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {value != 0};
  } else if constexpr (Narrow<To> && std::is_same_v<From, double>) {
    return To::nearest(rounded_to_odd(value));
  } else if constexpr (Narrow<To>) {
    return To::nearest(static_cast<float>(value));  // torch also converts integers via float32
  } else if constexpr (std::is_integral_v<To>) {
    return saturated<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
[[gnu::always_inline]] inline void cast_run(const std::byte *__restrict source,
                                            std::byte *__restrict destination, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, source + i * int64_t{sizeof value}, sizeof value);
    const To result = cast<To>(value);
    std::memcpy(destination + i * int64_t{sizeof result}, &result, sizeof result);
  }
}

template <class From, class To>
void baseline_loop(const std::byte *source, std::byte *destination, int64_t count) {
  cast_run<From, To>(source, destination, count);
}

#if defined(__x86_64__)
// Every CPU with AVX2 has F16C. Wider vectors gain little, since memory sets the pace.
template <class From, class To>
[[gnu::target("avx2,f16c")]] void avx2_loop(const std::byte *source, std::byte *destination,
                                            int64_t count) {
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; count >= 8; count -= 8, source += 16, destination += 32) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i_u *>(source));
      _mm256_storeu_ps(reinterpret_cast<float *>(destination), _mm256_cvtph_ps(halves));
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (; count >= 8; count -= 8, source += 32, destination += 16) {
      const __m256 floats = _mm256_loadu_ps(reinterpret_cast<const float *>(source));
      _mm_storeu_si128(reinterpret_cast<__m128i_u *>(destination),
                       _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
  }
  cast_run<From, To>(source, destination, count);
}

// A matrix product rounds its sums to bfloat16 while they are in the cache, so memory doesn't set
// the pace. With AVX2, that rounding takes a fifth as long as computing the sums with AMX.
[[gnu::target("avx512f,avx512bw,avx512vl")]] void avx512_to_bfloat16(const std::byte *source,
                                                                     std::byte *destination,
                                                                     int64_t count) {
  cast_run<float, BFloat16>(source, destination, count);
}

enum class Loops { Unknown, Baseline, Avx2, Avx512 };

// Forcing a kernel with TW_CPU_KERNEL also selects narrower conversion loops, so that any machine
// can test those loops.
Loops widest_loops() {
  static constinit std::atomic<Loops> known = Loops::Unknown;
  if (known != Loops::Unknown) return known;
  const std::string_view forced = forced_cpu_kernel();
  if (!cpu_has(kAvx2) || forced == "portable") return known = Loops::Baseline;
  return known = cpu_has(kAvx512 | kAvx512Bf16) && forced != "avx2" ? Loops::Avx512 : Loops::Avx2;
}
#endif

template <class From, class To>
Converter::Loop loop() {
#if defined(__x86_64__)
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, BFloat16>) {
    if (widest_loops() == Loops::Avx512) return avx512_to_bfloat16;
  }
  if (widest_loops() != Loops::Baseline) return avx2_loop<From, To>;
#endif
  return baseline_loop<From, To>;
}

// Calls `visit` with a value of the C++ type that stands for a real dtype.
template <class Visit>
void with_type(tw_dtype dtype, const Visit &visit) {
  switch (dtype) {
    case TW_BOOL: return visit(Bool{});
    case TW_INT8: return visit(int8_t{});
    case TW_INT16: return visit(int16_t{});
    case TW_INT32: return visit(int32_t{});
    case TW_INT64: return visit(int64_t{});
    case TW_UINT8: return visit(uint8_t{});
    case TW_UINT16: return visit(uint16_t{});
    case TW_UINT32: return visit(uint32_t{});
    case TW_UINT64: return visit(uint64_t{});
    case TW_FLOAT16: return visit(Float16{});
    case TW_BFLOAT16: return visit(BFloat16{});
    case TW_FLOAT32: return visit(float{});
    case TW_FLOAT64: return visit(double{});
    case TW_FLOAT8_E4M3FN: return visit(Float8E4M3Fn{});
    case TW_FLOAT8_E4M3FNUZ: return visit(Float8E4M3Fnuz{});
    case TW_FLOAT8_E5M2: return visit(Float8E5M2{});
    case TW_FLOAT8_E5M2FNUZ: return visit(Float8E5M2Fnuz{});
    case TW_FLOAT8_E8M0FNU: return visit(Float8E8M0{});
    default: fail(TW_ERR_INTERNAL, "no conversion loop for ", info(dtype).name);
  }
}

// The intermediate type of a conversion from T. It holds every value of T, and has a loop to each
// dtype. Converting through these few types keeps the number of loops linear in the number of
// dtypes.
template <class T>
using Hub = std::conditional_t<
    Narrow<T>, float,
    std::conditional_t<(sizeof(T) < 4), int32_t,
                       std::conditional_t<std::is_same_v<T, uint32_t>, int64_t, T>>>;

}  // namespace

void check_convertible(tw_dtype from, tw_dtype to) {
  if (from == to) return;
  const DTypeInfo &source = info(from), &target = info(to);
  const auto refuse = [&](const char *why) {
    fail(TW_ERR_DTYPE, "can't convert ", source.name, " to ", target.name, ": ", why);
  };
  if (source.kind == DTypeKind::Packed || target.kind == DTypeKind::Packed) {
    refuse("the elements of a packed dtype are raw bits");
  }
  if (source.kind == DTypeKind::Complex && target.kind != DTypeKind::Complex) {
    refuse("the imaginary part would be lost");
  }
}

Converter::Converter(tw_dtype from, tw_dtype to)
    : source_size_(info(from).size), destination_size_(info(to).size) {
  check_convertible(from, to);
  const bool from_complex = info(from).kind == DTypeKind::Complex;
  if (from_complex) parts_ = 2;
  if (info(from).component != info(to).component) {
    with_type(info(from).component, [&]<class From>(From) {
      using Wide = Hub<From>;
      if constexpr (!std::is_same_v<From, Wide>) stages_[stage_count_++] = loop<From, Wide>();
      with_type(info(to).component, [&]<class To>(To) {
        if constexpr (!std::is_same_v<Wide, To>) stages_[stage_count_++] = loop<Wide, To>();
      });
    });
  }
  if (!from_complex && info(to).kind == DTypeKind::Complex) {
    stages_[stage_count_++] = to == TW_COMPLEX32   ? loop<Float16, Complex<Float16>>()
                              : to == TW_COMPLEX64 ? loop<float, Complex<float>>()
                                                   : loop<double, Complex<double>>();
  }
}

void Converter::operator()(const std::byte *source, std::byte *destination, int64_t count) const {
  if (stage_count_ == 0) {
    std::memcpy(destination, source, static_cast<size_t>(count * source_size_));
    return;
  }
  if (stage_count_ == 1) return stages_[0](source, destination, count * parts_);

  // A chunk has few enough elements that the buffers between stages stay in the L1 cache.
  constexpr int64_t kChunk = 256;
  alignas(64) std::byte between[2][kChunk * 16];
  for (int64_t done = 0; done < count; done += kChunk) {
    const std::byte *in = source + done * source_size_;
    for (int stage = 0; stage < stage_count_; ++stage) {
      std::byte *out =
          stage + 1 == stage_count_ ? destination + done * destination_size_ : between[stage];
      stages_[stage](in, out, std::min(kChunk, count - done) * parts_);
      in = out;
    }
  }
}

}  // namespace tw
