#pragma once

// Runnel's C++ API. No function in it throws or aborts: a failure is a Status.

#include "runnel/model.h"
#include "runnel/server.h"
#include "runnel/session.h"
#include "runnel/threads.h"
#include "runnel/version.h"
