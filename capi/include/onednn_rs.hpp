// A C++17 wrapper of onednn_rs.h: it frees what it makes, and throws `Error` for a status.
// The manual is docs/cpp.md.

#ifndef ONEDNN_RS_HPP
#define ONEDNN_RS_HPP

#include "onednn_rs/layers.hpp"
#include "onednn_rs/operators.hpp"
#include "onednn_rs/weights.hpp"

#endif // ONEDNN_RS_HPP
