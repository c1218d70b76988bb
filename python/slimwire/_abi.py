"""The structs and functions of include/slimwire, under their C names without `slw_`."""

from __future__ import annotations

import ctypes as c
from typing import Any

from ._ffi import Library, Status, Struct

Pointer, Text, Int, Size, Double, Float = c.c_void_p, c.c_char_p, c.c_int, c.c_size_t, c.c_double, c.c_float
I32, I64, U64 = c.c_int32, c.c_int64, c.c_uint64

# Enumerations, in order from 0.
DTYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "uint8")
BOUND_KINDS = ("value", "peak", "block")
LINK_CLASSES = ("host_device", "device_device", "intra_node", "inter_node")
CUDA_TRANSPORTS = ("auto", "nccl", "staged")
COST_KINDS = ("floor", "additive", "curve")
DRAWS = ("gumbel", "philox", "mt19937")

STRUCTS: dict[str, Any] = {}


def _struct(name: str, /, **fields: Any) -> Any:
    STRUCTS[name] = type(name, (Struct,), {"_fields_": [("struct_size", Size), *fields.items()]})
    return STRUCTS[name]


def _returns(result: Any, /, **parameters: Any) -> tuple[Any, dict[str, Any]]:
    return result, parameters


def _status(**parameters: Any) -> tuple[Any, dict[str, Any]]:
    return Status, parameters


_DESTROY = _returns(None, handle=Pointer)

# fmt: off
Report = _struct("report", codec=c.c_char * 96, algorithm=c.c_char * 16, wire_bytes=U64, chunk_bytes=Size,
                 predicted_seconds=Double, expected_error=Double)
Call = _struct("call", codec=Text, algorithm=Text, feedback=Pointer, stream=Pointer, request=Pointer,
               report=Pointer, intra_codec=Text, token_width=Size, element_type=Text, part_stride=Size)
CodecInfo = _struct("codec_info", codec=c.c_char * 96, bits=Double, expected_error=Double, error_bound=Double,
                    bound_kind=Int, overflows_from=Double, needs_feedback=Int, is_sparse=Int)
FrameInfo = _struct("frame_info", count=Size, size=Size, dtype=Int, codec=c.c_char * 96)
FRAME_HEADER_SIZE, FRAME_MAX_DIMS = 32, 64
Tensor = _struct("tensor", name=Text, type=Text, dims=Int, shape=Pointer, data=Pointer, size=Size)
FeedbackOptions = _struct("feedback_options", decay=Double, rollback=Int)

Link = _struct(
    "link",
    latency=Double,
    bandwidth=Double,
    rate=Double,
    overhead=Double,
    cpu_bandwidth=Double,
    short_bytes=c.c_uint64,
    long_delay=Double,
)
Query = _struct("query", collective=Int, count=Size, dtype=Int, op=Int, nodes=Int, ranks_per_node=Int,
                codec=Text, algorithm=Text, intra_codec=Text, feedback=Int, on_device=Int,
                token_width=Size)
CandidateVisitor = c.CFUNCTYPE(None, Pointer, Pointer, Double, Int)

CommOptions = _struct("comm_options", timeout_seconds=Double, profile=Pointer, profile_path=Text,
                      node_name=Text, chunk_bytes=Size, progress_thread=Int)
Post = c.CFUNCTYPE(Int, Pointer, Pointer, Size, Int, Int, c.POINTER(Pointer))
Wait = c.CFUNCTYPE(Int, Pointer, Pointer, Double)
Test = c.CFUNCTYPE(Int, Pointer, Pointer, c.POINTER(Int))
Close = c.CFUNCTYPE(None, Pointer, Int)
Transport = _struct("transport", context=Pointer, rank=Int, ranks=Int, chunk_bytes=Size,
                    intra_chunk_bytes=Size, send=Post, recv=Post, wait=Wait, test=Test, close=Close)
CudaOptions = _struct("cuda_options", transport=Int, use_current_device=Int)
CudaInfo = _struct("cuda_info", device=Int, transport=Int)
UNIQUE_ID_SIZE = 128
WORKER_MAX_TOP = 256
CUDA_MAX_ROWS = 1 << 24
CUDA_MAX_TOP_LOGPROBS = 1024

StepFunction = c.CFUNCTYPE(Int, Pointer, Size, c.POINTER(Double))
MeasureOptions = _struct("measure_options", kind=Int, repeats=Int, tokens=Pointer, count=Size,
                         max_batch_tokens=I64)
SchedulerOptions = _struct("scheduler_options", table=Pointer, policy=Int, max_draft=I32, min_survival=Double,
                           threshold=Double, max_batch_tokens=I64)
SCHEDULER_ZERO = -1
Confidences = _struct("confidences", values=Pointer, requests=Size, width=Size, counts=Pointer)
Forecast = _struct("forecast", budget=Size, tokens=Double, step_seconds=Double, link_seconds=Double,
                   tokens_per_sec=Double)

Sampling = _struct("sampling", temperature=Float, top_p=Float, repetition_penalty=Float,
                   frequency_penalty=Float, presence_penalty=Float, min_p=Float, top_k=I32, draw=Int, seed=U64,
                   position=U64, history=Pointer, history_count=Size, bias_tokens=Pointer, bias_values=Pointer,
                   bias_count=Size, allowed=Pointer, generator=Pointer, multiprocessors=I32,
                   threads_per_multiprocessor=I32)
Logits = _struct("logits", data=Pointer, rows=Size, dtype=Int, stride=Size)
Drafts = _struct("drafts", requests=Size, lengths=Pointer, tokens=Pointer, probs=Pointer, extend_history=Int)
CodebookOptions = _struct("codebook_options", begin_code=I32, end_code=I32, stop_code=I32)
WorkerOptions = _struct("worker_options", vocab=Size, shard=Size, seed=U64, scheduler=Pointer, width=Size,
                        codec=Text, dtype=Int, sends_per_step=Int, gathers_per_step=Int,
                        allreduces_per_step=I64, gpu_rows=Size)
WorkerStats = _struct("worker_stats", activation_bytes=U64, decision_bytes=U64, exchanges=U64)

_ENCODE = _status(src=Pointer, count=Size, dtype=Int, frame=Pointer, capacity=Size, size=Pointer, call=Pointer)
_DECODE = dict(frame=Pointer, size=Size, dst=Pointer, count=Size, dtype=Int)
_PARSE = _status(text=Pointer, size=Size, result=Pointer)
_LOAD = _status(path=Text, result=Pointer)
_FORMAT = _status(handle=Pointer, text=Pointer, capacity=Size, size=Pointer)
_SAVE = _status(handle=Pointer, path=Text)
_NAME_PARSE = _status(name=Text, result=Pointer)
_BUFFERS = dict(send=Pointer, recv=Pointer, count=Size, dtype=Int)
_ON_COMM = dict(comm=Pointer, call=Pointer)
_ROWS = dict(sampler=Pointer, logits=Pointer, settings=Pointer)

core = Library("slimwire", "a C compiler", dict(
    version=_returns(Text),
    cpu_name=_returns(Text),
    op_parse=_NAME_PARSE,
    dtype_parse=_NAME_PARSE,

    frame_size=_status(codec=Text, count=Size, dtype=Int, size=Pointer),
    encode=_ENCODE,
    decode=_status(**_DECODE),
    decode_add=_status(frame=Pointer, size=Size, weight=Float, sum=Pointer, count=Size),
    codec_inspect=_status(codec=Text, info=Pointer),
    frame_inspect=_status(frame=Pointer, size=Size, info=Pointer),
    frame_check=_status(frame=Pointer, size=Size),
    frame_add_shape=_status(frame=Pointer, capacity=Size, size=Pointer, shape=Pointer, dims=Int),
    frame_shape=_status(frame=Pointer, size=Size, shape=Pointer, dims=Pointer),
    plain_size=_status(mode=Text, ratio=Double, count=Size, size=Pointer),
    plain_encode=_status(mode=Text, ratio=Double, src=Pointer, count=Size, payload=Pointer, capacity=Size,
                         size=Pointer),
    plain_decode=_status(mode=Text, payload=Pointer, size=Size, dst=Pointer, count=Size),

    feedback_create=_status(count=Size, options=Pointer, feedback=Pointer),
    feedback_destroy=_DESTROY,
    feedback_read=_status(feedback=Pointer, values=Pointer, count=Size),
    feedback_write=_status(feedback=Pointer, values=Pointer, count=Size),
    feedback_rollback=_status(feedback=Pointer),
    feedback_scale=_status(feedback=Pointer, factor=Float),
    feedback_set_decay=_status(feedback=Pointer, decay=Double),
    feedback_reset=_status(feedback=Pointer),
    feedback_checkpoint_size=_returns(Size, feedback=Pointer),
    feedback_save=_status(feedback=Pointer, checkpoint=Pointer, capacity=Size, size=Pointer),
    feedback_restore=_status(feedback=Pointer, checkpoint=Pointer, size=Size),

    packed_write=_status(tensors=Pointer, count=Size, metadata=Text, data=Pointer, capacity=Size, size=Pointer),
    packed_open=_PARSE,
    packed_destroy=_DESTROY,
    packed_count=_returns(Size, packed=Pointer),
    packed_get=_status(packed=Pointer, index=Size, result=Pointer),
    packed_metadata=_returns(Text, packed=Pointer),
    packed_keep_exact=_status(tensors=Pointer, count=Size, codec=Text, exact=Pointer),
    packed_check_range=_status(values=Pointer, count=Size, dtype=Int, codec=Text, problem=Pointer),
    indices_size=_status(k=Size, count=Size, size=Pointer),
    indices_encode=_status(indices=Pointer, k=Size, count=Size, data=Pointer, size=Size),
    indices_decode=_status(data=Pointer, size=Size, indices=Pointer, k=Size, count=Size),

    link_class_parse=_NAME_PARSE,
    link_transfer_time=_status(link=Pointer, size=U64, seconds=Pointer),
    profile_create=_status(profile=Pointer),
    profile_copy=_status(profile=Pointer, copy=Pointer),
    profile_destroy=_DESTROY,
    profile_parse=_PARSE,
    profile_load=_LOAD,
    profile_format=_FORMAT,
    profile_save=_SAVE,
    profile_name=_returns(Text, profile=Pointer),
    profile_source=_returns(Text, profile=Pointer),
    profile_set_description=_status(profile=Pointer, name=Text, source=Text),
    profile_has_link=_returns(Int, profile=Pointer, link_class=Int),
    profile_get_link=_status(profile=Pointer, link_class=Int, link=Pointer),
    profile_set_link=_status(profile=Pointer, link_class=Int, link=Pointer),
    collective_parse=_NAME_PARSE,
    explain=_status(profile=Pointer, query=Pointer, chosen=Pointer, visit=CandidateVisitor, context=Pointer),

    comm_from_transport=_status(transport=Pointer, options=Pointer, comm=Pointer),
    comm_destroy=_DESTROY,
    comm_rank=_returns(Int, comm=Pointer),
    comm_ranks=_returns(Int, comm=Pointer),
    comm_nodes=_returns(Int, comm=Pointer),
    comm_profile=_returns(Pointer, comm=Pointer),
    comm_probe=_status(comm=Pointer, seconds=Double),
    comm_set_profile=_status(comm=Pointer, profile=Pointer),
    allreduce=_status(**_BUFFERS, op=Int, **_ON_COMM),
    reduce_scatter=_status(**_BUFFERS, op=Int, **_ON_COMM),
    allgather=_status(**_BUFFERS, **_ON_COMM),
    alltoall=_status(**_BUFFERS, **_ON_COMM),
    alltoallv=_status(send=Pointer, send_counts=Pointer, recv=Pointer, recv_counts=Pointer, dtype=Int, **_ON_COMM),
    barrier=_status(comm=Pointer, request=Pointer),
    broadcast=_status(**_BUFFERS, root=Int, **_ON_COMM),
    send=_status(buffer=Pointer, count=Size, dtype=Int, peer=Int, **_ON_COMM),
    recv=_status(buffer=Pointer, count=Size, dtype=Int, peer=Int, **_ON_COMM),
    group_start=_status(comm=Pointer),
    group_end=_status(comm=Pointer, request=Pointer),
    request_wait=_status(request=Pointer),
    request_test=_status(request=Pointer, done=Pointer),

    cost_table_create_floor=_status(tokens=Pointer, speeds=Pointer, count=Size, max_batch_tokens=I64, table=Pointer),
    cost_table_create_curve=_status(tokens=Pointer, speeds=Pointer, count=Size, table=Pointer),
    cost_table_create_additive=_status(bias_seconds=Double, requests=Pointer, alpha=Pointer, request_count=Size,
                                tokens=Pointer, theta=Pointer, token_count=Size, table=Pointer),
    cost_table_create_default=_status(table=Pointer),
    cost_table_create_placeholder=_status(max_batch_tokens=I64, table=Pointer),
    cost_table_measure=_status(step=StepFunction, context=Pointer, options=Pointer, table=Pointer),
    cost_table_parse=_PARSE,
    cost_table_load=_LOAD,
    cost_table_format=_FORMAT,
    cost_table_save=_SAVE,
    cost_table_destroy=_DESTROY,
    cost_table_kind=_returns(Int, table=Pointer),
    cost_table_max_batch_tokens=_returns(I64, table=Pointer),
    cost_table_is_placeholder=_returns(Int, table=Pointer),
    cost_table_steps_per_sec=_returns(Double, table=Pointer, requests=Size, tokens=Size),
    cost_table_seconds=_returns(Double, table=Pointer, requests=Size, tokens=Size),
    policy_parse=_NAME_PARSE,
    scheduler_create=_status(options=Pointer, scheduler=Pointer),
    scheduler_destroy=_DESTROY,
    scheduler_add_transfer=_status(scheduler=Pointer, profile=Pointer, per_token=Pointer, times=Int),
    schedule=_status(scheduler=Pointer, confidences=Pointer, lengths=Pointer, forecast=Pointer),
    schedule_budget=_status(scheduler=Pointer, confidences=Pointer, budget=Pointer, forecast=Pointer),
    schedule_share=_status(scheduler=Pointer, confidences=Pointer, budget=Size, lengths=Pointer,
                           forecast=Pointer),
    survival=_status(confidences=Pointer, count=Size, survival=Pointer),

    mt19937_create=_status(seed=c.c_uint32, generator=Pointer),
    mt19937_destroy=_DESTROY,
    sampler_create=_status(vocab=Size, sampler=Pointer),
    sampler_destroy=_DESTROY,
    sample=_status(**_ROWS, tokens=Pointer),
    sample_probs=_status(**_ROWS, probs=Pointer),
    logprobs=_status(**_ROWS, tokens=Pointer, logprobs=Pointer),
    top_logprobs=_status(**_ROWS, count=Size, tokens=Pointer, logprobs=Pointer),
    verify=_status(**_ROWS, drafts=Pointer, tokens=Pointer, counts=Pointer),
    codebooks_create=_status(count=Size, options=Pointer, codebooks=Pointer),
    codebooks_destroy=_DESTROY,
    codebooks_step=_status(codebooks=Pointer, **_ROWS, codes=Pointer, done=Pointer),
    codebooks_step_count=_returns(U64, codebooks=Pointer),
    codebooks_last=_returns(Pointer, codebooks=Pointer),

    worker_create=_status(comm=Pointer, options=Pointer, worker=Pointer),
    worker_destroy=_DESTROY,
    worker_seed=_returns(U64, worker=Pointer),
    worker_sequence_seed=_returns(U64, worker=Pointer, sequence=U64),
    worker_scheduler=_returns(Pointer, worker=Pointer),
    worker_schedule=_status(worker=Pointer, confidences=Pointer, lengths=Pointer, forecast=Pointer),
    worker_send=_status(worker=Pointer, activations=Pointer, tokens=Size, peer=Int),
    worker_recv=_status(worker=Pointer, activations=Pointer, tokens=Size, peer=Int),
    worker_allgather=_status(worker=Pointer, send=Pointer, recv=Pointer, tokens=Size),
    worker_allreduce=_status(worker=Pointer, send=Pointer, recv=Pointer, tokens=Size),
    worker_sample=_status(**_ROWS, tokens=Pointer),
    worker_verify=_status(**_ROWS, drafts=Pointer, tokens=Pointer, counts=Pointer),
    worker_logprobs=_status(**_ROWS, tokens=Pointer, logprobs=Pointer),
    worker_top_logprobs=_status(**_ROWS, count=Size, tokens=Pointer, logprobs=Pointer),
    worker_set_stream=_status(worker=Pointer, stream=Pointer),
    worker_set_top_k_limit=_status(worker=Pointer, limit=Size),
    worker_synchronize=_status(worker=Pointer),
    worker_get_stats=_status(worker=Pointer, stats=Pointer),
))

cuda = Library("slimwire_cuda", "the CUDA Toolkit", dict(
    cuda_device_count=_status(count=Pointer),
    unique_id_create=_status(id=Pointer),
    comm_from_unique_id=_status(id=Pointer, rank=Int, ranks=Int, options=Pointer, comm=Pointer),
    comm_from_nccl=_status(nccl=Pointer, options=Pointer, comm=Pointer),
    comm_attach_cuda=_status(comm=Pointer, options=Pointer),
    comm_get_cuda_info=_status(comm=Pointer, info=Pointer),
    comm_synchronize=_status(comm=Pointer, stream=Pointer),
    comm_finish=_status(comm=Pointer),
    comm_abort=_status(comm=Pointer),
    cuda_encode=_ENCODE,
    cuda_decode=_status(**_DECODE, stream=Pointer),
    cuda_sampler_create=_status(vocab=Size, max_rows=Size, sampler=Pointer),
    cuda_sampler_destroy=_DESTROY,
    cuda_sample=_status(**_ROWS, tokens=Pointer, stream=Pointer),
    cuda_verify=_status(**_ROWS, drafts=Pointer, tokens=Pointer, counts=Pointer, stream=Pointer),
    cuda_logprobs=_status(**_ROWS, tokens=Pointer, logprobs=Pointer, stream=Pointer),
    cuda_top_logprobs=_status(**_ROWS, count=Size, tokens=Pointer, logprobs=Pointer, stream=Pointer),
    cuda_sampler_synchronize=_status(sampler=Pointer, stream=Pointer),
))

# MPICH's MPI_Comm is an int, which a little-endian 64-bit machine passes as it would this.
own = Library("slimwire_python", "a C compiler", dict(
    python_shards=_status(collective=Int, send=Pointer, recv=Pointer, counts=Pointer, tensors=Size, dtype=Int,
                          op=Int, stream=Pointer, comm=Pointer, calls=Pointer),
))

mpi = Library("slimwire_mpi", "MPI", dict(comm_from_mpi=_status(mpi=U64, options=Pointer, comm=Pointer)))
# fmt: on
