#include "api/boundary.h"
#include "checkpoint/walk/tree.h"
#include "checkpoint/walk/walk.h"

using namespace tw;
using namespace tw::api;

struct tw_tree {
  const Tree tree;
};

struct tw_walk {
  Walk walk;
};

namespace {

// Makes a `Result`, which is a tw_tree or a tw_walk, from the checkpoint's whole value.
template <class Result>
tw_status read_value(const tw_checkpoint *checkpoint, const tw_tree_options *given, Result **out,
                     tw_error *err) {
  return make_owned(out, err, [&] {
    const tw_tree_options options = read_options(given);
    check_flags(options.flags,
                TW_TREE_LAZY | TW_TREE_PARTS | TW_TREE_ATTRIBUTES | TW_TREE_WRAPPERS);
    return new Result{
        {unwrap(checkpoint), options.flags, skip_through(options.skip, options.context)}};
  });
}

}  // namespace

tw_status tw_checkpoint_tree(const tw_checkpoint *checkpoint, const tw_tree_options *options,
                             tw_tree **out, tw_error *err) {
  return read_value(checkpoint, options, out, err);
}

const tw_value *tw_tree_root(const tw_tree *tree) { return tree ? tree->tree.root() : nullptr; }

void tw_tree_free(tw_tree *tree) { delete tree; }

tw_status tw_checkpoint_walk(const tw_checkpoint *checkpoint, const tw_tree_options *options,
                             tw_walk **out, tw_error *err) {
  return read_value(checkpoint, options, out, err);
}

tw_status tw_walk_next(tw_walk *walk, const tw_step **out, size_t *out_count, tw_error *err) {
  return guard(err, [&] {
    required(out, "out");
    required(out_count, "out_count");
    const std::span<const tw_step> steps = required(walk, "walk").walk.next();
    *out = steps.data();
    *out_count = steps.size();
  });
}

void tw_walk_free(tw_walk *walk) { delete walk; }

tw_status tw_checkpoint_check_expansion(const tw_checkpoint *checkpoint, tw_dtype dtype,
                                        tw_error *err) {
  return guard(err, [&] {
    if (dtype != TW_DTYPE_UNKNOWN) check_dtype(dtype);
    unwrap(checkpoint).check_expansion(dtype);
  });
}
