#pragma once

#define RUNNEL_API [[gnu::visibility("default")]]

// The API is compiled in `runnel::v1`, and programs write `runnel::`.
namespace runnel::v1 {}
#ifndef RUNNEL_INTERNAL
namespace runnel {
using namespace v1;
}
#endif
