// Scripts' kernels and hosts' functions on a GPU; see core/foreign.h.
#pragma once

#include "core/foreign.h"

// See check_source in core/device.h.
neap_kernel neap_cuda_check_source;
