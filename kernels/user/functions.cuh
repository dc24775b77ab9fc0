// C's mathematical functions for users' kernels, with the same bits on every device.
//
// Each works in double precision. Given floats, it rounds its result to a float.
#pragma once
#include "common/math.cuh"

namespace fb_user {

namespace wide {

using fb::ceil;
using fb::exp;
using fb::floor;
using fb::log;
using fb::log1p;
using fb::pow;
using fb::rint;
using fb::sqrt;

constexpr f64 PI = 3.141592653589793;
constexpr f64 LN2 = 0.6931471805599453;
constexpr u64 SIGN = 1ull << 63;

FB_FN f64 fabs(f64 x) { return fb::abs(x); }
FB_FN f64 copysign(f64 x, f64 y) {
  return fb::from_bits((fb::bits_of(x) & ~SIGN) | (fb::bits_of(y) & SIGN));
}
FB_FN f64 fmin(f64 x, f64 y) { return y < x || x != x ? y : x; }
FB_FN f64 fmax(f64 x, f64 y) { return y > x || x != x ? y : x; }
FB_FN f64 trunc(f64 x) { return x < 0 ? ceil(x) : floor(x); }
FB_FN f64 round(f64 x) { return fabs(x - trunc(x)) < 0.5 ? trunc(x) : trunc(x) + copysign(1, x); }
FB_FN f64 rsqrt(f64 x) { return 1 / sqrt(x); }
FB_FN f64 hypot(f64 x, f64 y) { return sqrt(x * x + y * y); }
FB_FN f64 exp2(f64 x) { return pow(2, x); }

// Whole at a power of the base, where floor() and ceil() would magnify the quotient's rounding.
FB_FN f64 log_to(f64 base, f64 log_of_base, f64 x) {
  const f64 quotient = log(x) / log_of_base, whole = rint(quotient);
  const f64 power = pow(base, fabs(whole));
  return x == (whole < 0 ? 1 / power : power) ? whole : quotient;
}

FB_FN f64 log2(f64 x) { return log_to(2, LN2, x); }
FB_FN f64 log10(f64 x) { return log_to(10, 2.302585092994046, x); }

#if FB_GPU
FB_FN f64 fmod(f64 x, f64 y) { return ::fmod(x, y); }
#else
FB_FN f64 fmod(f64 x, f64 y) { return __builtin_fmod(x, y); }  // exact, in any library
#endif

FB_FN f64 expm1(f64 x) {
  const f64 grown = exp(x);
  if (grown == 1) return x;
  // Near 0, the quotient undoes the rounding of `grown`.
  return fabs(x) < 1 ? (grown - 1) * (x / log(grown)) : grown - 1;
}

FB_FN f64 tanh(f64 x) {
  const f64 shrunk = expm1(-2 * fabs(x));
  return copysign(shrunk / (2 + shrunk), x);
}

// The sine of x + `quarters` right angles.
FB_FN f64 turned_sine(f64 x, int quarters) {
  if (!(fabs(x) < 0x1p45)) return fb::nan();
  const f64 turns = rint(x * (2 / PI));
  const f64 r = fb::fma(-turns, 6.123233995736766e-17, fb::fma(-turns, PI / 2, x));
  const int quadrant = (i64(turns) + quarters) & 3, is_cosine = quadrant & 1;
  f64 series = 1;
  for (int k = 19 - is_cosine; k > 1; k -= 2) series = 1 - series * r * r / (k * (k - 1));
  return (quadrant & 2 ? -series : series) * (is_cosine ? 1 : r);
}

FB_FN f64 sin(f64 x) { return turned_sine(x, 0); }
FB_FN f64 cos(f64 x) { return turned_sine(x, 1); }
FB_FN f64 tan(f64 x) { return sin(x) / cos(x); }

FB_FN f64 atan(f64 x) {
  const bool is_steep = fabs(x) > 1;
  f64 t = is_steep ? 1 / x : x, series = 0;
  for (int halvings = 0; halvings < 2; ++halvings) t /= 1 + sqrt(1 + t * t);
  for (int odd = 23; odd > 0; odd -= 2) series = 1.0 / odd - series * t * t;
  return is_steep ? copysign(PI / 2, x) - 4 * t * series : 4 * t * series;
}

FB_FN f64 atan2(f64 y, f64 x) {
  const f64 angle = atan(y == 0 && x == x ? y : y / fabs(x));
  return copysign(1, x) < 0 ? copysign(PI, y) - angle : angle;
}

}  // namespace wide

template <class T> struct Result { using Type = f64; };
template <> struct Result<f32> { using Type = f32; };

#define FB_USER_UNARY(name)                                                                 \
  template <class T> FB_FN typename Result<T>::Type name(T x) { return wide::name(f64(x)); } \
  FB_FN f32 name##f(f32 x) { return wide::name(f64(x)); }
#define FB_USER_BINARY(name)                                                        \
  template <class A, class B>                                                       \
  FB_FN typename Result<decltype(A() + B())>::Type name(A a, B b) {                 \
    return wide::name(f64(a), f64(b));                                              \
  }                                                                                 \
  FB_FN f32 name##f(f32 a, f32 b) { return wide::name(f64(a), f64(b)); }

FB_USER_UNARY(fabs) FB_USER_UNARY(sqrt) FB_USER_UNARY(rsqrt)
FB_USER_UNARY(floor) FB_USER_UNARY(ceil) FB_USER_UNARY(trunc)
FB_USER_UNARY(rint) FB_USER_UNARY(round)
FB_USER_UNARY(exp) FB_USER_UNARY(exp2) FB_USER_UNARY(expm1)
FB_USER_UNARY(log) FB_USER_UNARY(log2) FB_USER_UNARY(log10) FB_USER_UNARY(log1p)
FB_USER_UNARY(sin) FB_USER_UNARY(cos) FB_USER_UNARY(tan) FB_USER_UNARY(atan) FB_USER_UNARY(tanh)
FB_USER_BINARY(pow) FB_USER_BINARY(atan2) FB_USER_BINARY(hypot) FB_USER_BINARY(fmod)
FB_USER_BINARY(fmin) FB_USER_BINARY(fmax) FB_USER_BINARY(copysign)

template <class A, class B, class C> FB_FN auto fma(A a, B b, C c) {
  using T = typename Result<decltype(a + b + c)>::Type;
  return fb::fma(T(a), T(b), T(c));
}
FB_FN f32 fmaf(f32 a, f32 b, f32 c) { return fb::fma(a, b, c); }

// As in CUDA, a missing value loses to any other.
template <class A, class B> FB_FN auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> FB_FN auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> FB_FN T abs(T x) { return x <= 0 ? 0 - x : x; }

FB_FN bool isnan(f64 x) { return fb::isnan(x); }
FB_FN bool isinf(f64 x) { return fb::abs(x) == fb::infinity(); }
FB_FN bool isfinite(f64 x) { return fb::isfinite(x); }

using size_t = decltype(sizeof 0);
using int32_t = i32;
using uint32_t = u32;
using int64_t = i64;
using uint64_t = u64;

}  // namespace fb_user

#undef NAN
#undef INFINITY
#define NAN float(::fb::nan())
#define INFINITY float(::fb::infinity())
#define M_PI ::fb_user::wide::PI
#define M_E 2.718281828459045
