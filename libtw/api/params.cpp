#include "params/params.h"

#include "api/boundary.h"

using namespace tw;
using namespace tw::api;

struct tw_params {
  Params params;
};

namespace {

VisitParam visit_through(tw_visit_fn visit, void *context) {
  required(visit, "visit");
  return [=](const std::string &name, const Tensor &value) {
    const Handle handle(new tw_tensor{value});
    call_back("the visitor",
              [&](tw_error *err) { return visit(context, to_str(name), handle.get(), err); });
  };
}

}  // namespace

tw_status tw_params_new(tw_dtype dtype, tw_params **out, tw_error *err) {
  return make_owned(out, err, [&] { return new tw_params{Params(dtype)}; });
}

void tw_params_free(tw_params *params) { delete params; }

tw_status tw_params_load(tw_params *params, const tw_checkpoint *checkpoint,
                         const tw_load_options *given, tw_error *err) {
  return guard(err, [&] {
    const tw_load_options options = read_options(given);
    required(params, "params")
        .params.load(unwrap(checkpoint), rename_through(options.map_name, options.context),
                     skip_through(options.skip, options.context));
    if (options.preprocess) {
      call_back("the pre-processing", [&](tw_error *inner) {
        return options.preprocess(options.context, params, inner);
      });
    }
  });
}

tw_status tw_params_select(const tw_checkpoint *checkpoint, tw_dtype dtype,
                           const tw_load_options *given, tw_visit_fn visit, tw_error *err) {
  return guard(err, [&] {
    const tw_load_options options = read_options(given);
    if (options.preprocess) {
      fail(TW_ERR_ARGUMENT, "there is no provider to pre-process; leave `preprocess` NULL");
    }
    select_params(unwrap(checkpoint), dtype, rename_through(options.map_name, options.context),
                  skip_through(options.skip, options.context),
                  visit_through(visit, options.context));
  });
}

size_t tw_params_count(const tw_params *params) { return params ? params->params.count() : 0; }

tw_status tw_params_get(const tw_params *params, tw_str name, tw_tensor **out, tw_error *err) {
  return make_tensor(out, err,
                     [&] { return required(params, "params").params.get(checked_text(name)); });
}

tw_status tw_params_set(tw_params *params, tw_str name, const tw_view *value, tw_error *err) {
  return guard(err, [&] {
    required(params, "params").params.set(checked_text(name), required_view(value, "value"));
  });
}

tw_status tw_params_pop(tw_params *params, tw_str name, tw_tensor **out, tw_error *err) {
  return make_tensor(out, err, [&] {
    required(out, "out");  // checked first, so that a failed call removes nothing
    return required(params, "params").params.pop(checked_text(name));
  });
}

tw_status tw_params_delete(tw_params *params, tw_str name, tw_error *err) {
  return guard(err, [&] { required(params, "params").params.remove(checked_text(name)); });
}

tw_status tw_params_iterate(const tw_params *params, tw_visit_fn visit, void *context,
                            tw_error *err) {
  return guard(err,
               [&] { required(params, "params").params.iterate(visit_through(visit, context)); });
}
