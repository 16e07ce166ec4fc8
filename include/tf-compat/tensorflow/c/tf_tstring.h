#ifndef TENSORFLOW_C_TF_TSTRING_H_
#define TENSORFLOW_C_TF_TSTRING_H_

// Programs count on getting these two with it.
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/tf_tensor.h"

// An element of a string tensor. All zeros is the empty string.
typedef struct TF_TString {
  uint64_t words[3];
} TF_TString;

// Where the bytes are: inside it, in memory that it owns, at an offset from it, or in the caller's memory.
typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,
  TF_TSTR_LARGE = 1,
  TF_TSTR_OFFSET = 2,
  TF_TSTR_VIEW = 3,
  TF_TSTR_TYPE_MASK = 3,
} TF_TString_Type;

TF_CAPI_EXPORT void TF_StringInit(TF_TString* string);
TF_CAPI_EXPORT void TF_StringDealloc(TF_TString* string);
TF_CAPI_EXPORT void TF_StringCopy(TF_TString* string, const char* bytes, size_t size);
// `bytes` must outlive the string.
TF_CAPI_EXPORT void TF_StringAssignView(TF_TString* string, const char* bytes, size_t size);
TF_CAPI_EXPORT const char* TF_StringGetDataPointer(const TF_TString* string);
TF_CAPI_EXPORT size_t TF_StringGetSize(const TF_TString* string);
TF_CAPI_EXPORT size_t TF_StringGetCapacity(const TF_TString* string);
TF_CAPI_EXPORT TF_TString_Type TF_StringGetType(const TF_TString* string);

// The other names by which programs know them.
static inline void TF_TString_Init(TF_TString* string) { TF_StringInit(string); }
static inline void TF_TString_Dealloc(TF_TString* string) { TF_StringDealloc(string); }
static inline void TF_TString_Copy(TF_TString* string, const char* bytes, size_t size) {
  TF_StringCopy(string, bytes, size);
}
static inline void TF_TString_AssignView(TF_TString* string, const char* bytes, size_t size) {
  TF_StringAssignView(string, bytes, size);
}
static inline const char* TF_TString_GetDataPointer(const TF_TString* string) {
  return TF_StringGetDataPointer(string);
}
static inline size_t TF_TString_GetSize(const TF_TString* string) { return TF_StringGetSize(string); }
static inline size_t TF_TString_GetCapacity(const TF_TString* string) { return TF_StringGetCapacity(string); }
static inline TF_TString_Type TF_TString_GetType(const TF_TString* string) {
  return TF_StringGetType(string);
}

#endif  // TENSORFLOW_C_TF_TSTRING_H_
