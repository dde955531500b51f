// Capturing a stream's work into a graph, and replaying it.
#include "driver/streams.h"

namespace standin {
namespace {

// Its address also tells threads apart.
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

auto &graphs() { return global<Handles<CUgraph, Capture>>(); }
auto &executables() { return global<Handles<CUgraphExec, Capture>>(); }

CUstreamCaptureStatus status_of(const Stream &stream) {
  if (stream.capture) {
    return stream.capture->is_lost ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  }
  for (const auto &other : all_streams()) {
    if (stream.kind == Stream::kLegacy && &other->context == &stream.context &&
        other->kind == Stream::kBlocking && other->capture) {
      fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
    }
  }
  return CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

void Capture::lose(CUresult code, std::string_view why) {
  is_lost = true;
  fail(code, why);
}

void check_unsafe_call() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto &stream : all_streams()) {
    Capture *const capture = stream->capture.get();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool are_both_global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                 thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (are_both_global || capture->thread == &thread_mode) {
      capture->lose(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a capture forbids this call");
    }
  }
}

}  // namespace standin

using namespace standin;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return entry(__func__, [&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return entry(__func__, [&] { *status = status_of(*stream_of(stream)); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return entry(__func__, [&] {
    const auto stream = stream_of(handle);
    if (stream->kind == Stream::kLegacy) {
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream can't capture");
    }
    if (stream->capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream->capture = std::make_shared<Capture>(Capture{mode, &thread_mode});
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  return entry(__func__, [&] {
    *graph = nullptr;
    const std::shared_ptr<Capture> capture = stream_of(handle)->capture;
    if (!capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    for (const auto &stream : all_streams()) {
      if (stream->capture == capture) stream->capture.reset();
    }
    if (capture->is_lost) fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture is lost");
    *graph = graphs().add(capture);
  });
}

// cuda.h gives this the name cuGraphInstantiateWithFlags.
CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  return entry(__func__, [&] { *executable = executables().add(graphs().get(graph)); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return entry(__func__, [&] {
    const auto stream = stream_of(handle);
    for (const Work &node : executables().get(executable)->nodes) stream->enqueue(node);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return entry(__func__, [&] { graphs().remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return entry(__func__, [&] { executables().remove(executable); });
}
