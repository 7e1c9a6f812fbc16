// Describing what a backward pass leaves of the results' graph, which each replay makes again.
//
// A later pass can still go through nodes that saved nothing, as from `y:sum()` to `y`, so those are copied.
// Any other part becomes one freed node, with an edge to each result and leaf that it led to.
#pragma once

#include "binding/compile/drafter.h"

// Once the results are described, while their tensors are alive.
void neap_describe_remains(neap_drafter *self);
