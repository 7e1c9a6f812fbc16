#include "tensor_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return fuzz_tensor_file("pt", data, size); }
