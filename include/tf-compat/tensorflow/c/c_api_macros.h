#ifndef TENSORFLOW_C_C_API_MACROS_H_
#define TENSORFLOW_C_C_API_MACROS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Every function of the API is declared with this. The build finds their names by it.
#ifdef __cplusplus
#define TF_CAPI_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define TF_CAPI_EXPORT extern
#endif

#define TF_Bool unsigned char

#endif  // TENSORFLOW_C_C_API_MACROS_H_
