// ZeroMQ and libsodium, which load only when the kernel starts.
#pragma once

#include <sodium.h>
#include <stdbool.h>
#include <zmq.h>

// clang-format off
#define ZMQ_FUNCTIONS(X) \
  X(zmq_ctx_new) X(zmq_ctx_term) X(zmq_socket) X(zmq_setsockopt) X(zmq_bind) X(zmq_close) X(zmq_poll) \
  X(zmq_send) X(zmq_strerror) X(zmq_msg_init) X(zmq_msg_recv) X(zmq_msg_send) X(zmq_msg_more) \
  X(zmq_msg_data) X(zmq_msg_size) X(zmq_msg_close)
#define SODIUM_FUNCTIONS(X) \
  X(sodium_init) X(sodium_memcmp) X(sodium_bin2hex) X(sodium_bin2base64) X(randombytes_buf) \
  X(crypto_auth_hmacsha256_init) X(crypto_auth_hmacsha256_update) X(crypto_auth_hmacsha256_final)
// clang-format on
#define LOADED_FUNCTION(name) __typeof__(name) *(name);

extern struct kernel_libraries {
  ZMQ_FUNCTIONS(LOADED_FUNCTION)
  SODIUM_FUNCTIONS(LOADED_FUNCTION)
} loaded;

// Says on standard error why it fails.
bool load_kernel_libraries(void);
