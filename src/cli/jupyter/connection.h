// The sockets and the key that a connection file gives.
#pragma once

#include "libraries.h"

enum { MAX_PART_MIB = 64 }; // ZeroMQ disconnects a peer that sends more

extern struct kernel_connection {
  void *context;
  void *shell, *input;       // the main thread's
  void *control, *heartbeat; // the service thread's
  void *broadcast;           // under the lock of output.c
  crypto_auth_hmacsha256_state keyed;
} connection;

// Says on standard error why it fails. Close it either way.
bool open_connection(const char *path);
void close_connection(void);
