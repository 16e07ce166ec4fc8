#pragma once

// Some programs take TF_TString from here.
#include "tensorflow/c/tf_tstring.h"
