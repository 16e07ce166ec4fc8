#pragma once

// runnel/threads.h, for programs that use TensorFlow's C API. These functions are in librunnel.so alone.

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct Runnel_Canceller Runnel_Canceller;

void Runnel_SetThreads(int threads);
int Runnel_Threads(void);

// Null if there is no memory for it.
Runnel_Canceller* Runnel_NewCanceller(void);
void Runnel_Cancel(const Runnel_Canceller* canceller);
void Runnel_DeleteCanceller(Runnel_Canceller* canceller);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
