/* The sizes of dtypes, and float16 conversions on the host. */
#include <math.h>

#include "calls.h"

size_t aclDataTypeSize(aclDataType dataType) {
    ENTER(__func__, false, 0);
    if (dataType == ACL_DT_UNDEFINED || dataType == ACL_STRING) return 0;
    bool is_unsized = !is_enumerated(dataType) || (ACL_FLOAT6_E3M2 <= dataType && dataType <= ACL_FLOAT4_E1M2);
    return is_unsized ? 8 : ROUNDED_UP(dtype_bits(dataType), 8) / 8; /* 8 is what CANN's default branch gives */
}

/* CANN's host conversions know no infinity or NaN: they read the top exponent as finite, and never write it. */
enum { HALF_SIGN = 0x8000, HALF_MANTISSA_BITS = 10, HALF_ONE = 1 << HALF_MANTISSA_BITS, LARGEST_HALF = 0x7BFF };
enum { HALF_NAN = 0x7E00, LARGEST_HALF_VALUE = 65504 };
enum { SMALLEST_HALF_EXPONENT = -24, SMALLEST_NORMAL_HALF_EXPONENT = -14 };

float aclFloat16ToFloat(aclFloat16 value) {
    ENTER(__func__, false, NAN);
    int exponent = (value & ~HALF_SIGN) >> HALF_MANTISSA_BITS, mantissa = value % HALF_ONE;
    float magnitude = exponent ? ldexpf(HALF_ONE + mantissa, SMALLEST_HALF_EXPONENT + exponent - 1)
                               : ldexpf(mantissa, SMALLEST_HALF_EXPONENT);
    return value & HALF_SIGN ? -magnitude : magnitude;
}

aclFloat16 aclFloatToFloat16(float value) {
    ENTER(__func__, false, HALF_NAN);
    int sign = signbit(value) ? HALF_SIGN : 0;
    double magnitude = fabs(value);
    if (!(magnitude < LARGEST_HALF_VALUE)) return sign | LARGEST_HALF;
    /* Binades count from that of the smallest normal numbers, whose spacing the subnormals share. */
    bool is_normal = magnitude >= ldexp(1, SMALLEST_NORMAL_HALF_EXPONENT);
    int binade = is_normal ? ilogb(magnitude) - SMALLEST_NORMAL_HALF_EXPONENT : 0;
    double units = ldexp(magnitude, -SMALLEST_HALF_EXPONENT - binade);
    int whole = units;
    if (units - whole > 0.5 || (units - whole == 0.5 && whole % 2)) whole++; /* to nearest, ties to even */
    return sign | (binade * HALF_ONE + whole); /* the leading bit of `whole` carries into the exponent */
}
