// Checks that stay in optimised builds.

#ifndef EXPECT_H
#define EXPECT_H

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(...)                                                                    \
    do {                                                                               \
        if (!(__VA_ARGS__)) {                                                          \
            fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
            abort();                                                                   \
        }                                                                              \
    } while (0)

#ifdef __cplusplus
#include <onednn_rs.hpp>

// Whether `call` throws an error with this status, whose message holds these words.
template <class Call>
bool refuses(onednn_rs_status status, const std::string &words, Call call) {
    try {
        call();
    } catch (const onednn_rs::Error &error) {
        const std::string message = error.what();
        return error.status() == status && message.find(words) != std::string::npos;
    }
    return false;
}
#endif

#endif
