// What a device holds against its limit. The CPU devices of a script and its loaders' workers share one
// budget, and so one limit. Any other device has none, and answers for itself alone.
#pragma once

#include "core/device.h"

typedef struct neap_budget {
  atomic_size_t bytes, limit; // the sum of the members' charges, and the leader's limit
  atomic_bool wants_room;     // a worker waits for the leader to collect
  neap_device *members;
} neap_budget;

// Guards every list of devices, such as a budget's members. It is taken before a device's lock.
extern pthread_mutex_t neap_device_lists_lock;

// The device's budget, made with it as the leader if there is none. It lasts while it has a member.
neap_budget *neap_budget_of(neap_device *device);
// The flag ends a wait for room, and must last until the device is closed.
void neap_budget_join(neap_budget *budget, neap_device *device, const atomic_bool *is_stopping);
void neap_budget_leave(neap_device *device);
// Gives back the free pages of every member.
void neap_budget_empty_caches(neap_budget *budget);
// Only the leader's thread can collect its garbage, so a worker asks, and waits for the answer.
void neap_budget_ask_for_room(neap_device *worker);
// Likewise asks every other worker to collect, and waits a short while for them.
void neap_budget_ask_workers(neap_device *asker);

// The rest need the device's lock.

// The lowest of the limits that apply, and of the memory that exists.
size_t neap_effective_limit(const neap_device *device);
// The device's own charge and those of the other members.
size_t neap_charged_bytes(const neap_device *device);
// Adds to the charge if the limit allows, so that two threads cannot both take the last of the room.
bool neap_claim(neap_device *device, size_t bytes);
// Sets the charge to what the device now holds.
void neap_settle(neap_device *device);
