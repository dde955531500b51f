/* Assertions for the native tests, in C and C++. */
#ifndef TW_TESTS_CHECK_H
#define TW_TESTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#include "tw.h"

#define CHECK(condition)                                                      \
  do {                                                                        \
    if (!(condition)) {                                                       \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                                \
    }                                                                         \
  } while (0)

/* Calls `function` with a tw_error last, which it prints if the status is not the one expected. */
#define EXPECT(expected, function, ...)                                 \
  do {                                                                  \
    tw_error check_error;                                               \
    const tw_status check_status = function(__VA_ARGS__, &check_error); \
    if (check_status != TW_OK && check_status != (expected))            \
      fprintf(stderr, "%s\n", check_error.message);                     \
    CHECK(check_status == (expected));                                  \
  } while (0)

#define OK(...) EXPECT(TW_OK, __VA_ARGS__)

#endif
