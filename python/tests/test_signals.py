"""Signal handlers that raise, and forked children."""

import functools
import gc
import inspect
import itertools
import os
import queue
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from support import SLOW_LINK, PollingTransport, QueueTransport

import slimwire

PACKAGE = str(Path(slimwire.__file__).parent)
ONES = np.ones(4, np.float32)


class Preempted(Exception):
    pass


def throw(error, number, frame):
    raise error


@contextmanager
def handling(handler):
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, previous)


@contextmanager
def signal_at(moment):
    """Sends a signal at the package's moment number `moment`. Gives a list that then is not empty.

    Python runs handlers as a function starts and after a built-in one returns, which a profiler sees too.
    """
    moments, sent = itertools.count(), []

    def watch(frame, event, argument):
        # It also sees the collector close old generators, where no handler runs.
        code = frame.f_code
        is_ours = code.co_filename.startswith(PACKAGE) and not code.co_flags & inspect.CO_GENERATOR
        if event in ("call", "c_return") and is_ours and next(moments) == moment:
            sent.append(f"{event} in {code.co_name}, line {frame.f_lineno}")
            signal.raise_signal(signal.SIGUSR1)

    sys.setprofile(watch)
    try:
        yield sent
    finally:
        sys.setprofile(None)


@contextmanager
def with_peer(peer, transport=PollingTransport):
    """Rank 0's communicator, on the main thread, where handlers run. Rank 1 runs `peer(comm)` until that fails."""
    queues = {way: (queue.SimpleQueue(), []) for way in itertools.product((0, 1), repeat=3)}
    over = threading.Event()

    class Peer(QueueTransport):
        def wait(self, transfer, seconds):
            while not self.deliver(transfer, 0.002):
                if over.is_set():
                    raise ConnectionError

    def run():
        with slimwire.Comm(Peer(queues, 1, 2), node_name="1") as comm:
            with suppress(slimwire.TransportError):
                peer(comm)

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(run)
        try:
            with slimwire.Comm(transport(queues, 0, 2), profile=SLOW_LINK, timeout=60) as comm:
                yield comm
        finally:
            over.set()
        job.result()


def sum_each_step(comm):
    """Rank 0 gives the step's number, and this rank ten times that."""
    for step in 1, 2:
        np.testing.assert_array_equal(comm.allreduce(10 * step * ONES), 11 * step * ONES)


def blocking(comm, x):
    return comm.allreduce(x)


def grouped(comm, x):
    with comm.group():
        total = comm.allreduce(x)
    return total


def started(comm, x):
    with comm.group(wait=False) as request:
        total = comm.allreduce(x)
    request.wait()
    return total


@pytest.mark.parametrize(
    ("call", "kind"), [(blocking, Preempted), (grouped, KeyboardInterrupt), (started, TimeoutError)]
)
def test_an_interrupt_at_any_moment_comes_out_and_no_later_call_is_wrong(call, kind):
    refused = 0
    for moment in itertools.count():
        error, caught = kind(), None
        with with_peer(sum_each_step) as comm, handling(functools.partial(throw, error)):
            try:
                with signal_at(moment) as sent:
                    call(comm, ONES)
            except BaseException as raised:
                caught = raised  # Its traceback keeps the interrupted frames alive.
            if not sent:
                break
            assert caught is error, sent
            # Only a request can say how far its call got. Any other can be repeated, or is refused.
            step = (
                2 if any(entry.name == "wait" for entry in traceback.extract_tb(error.__traceback__)) else 1
            )
            try:
                np.testing.assert_array_equal(comm.allreduce(step * ONES), 11 * step * ONES, err_msg=sent[0])
            except (slimwire.TransportError, slimwire.PeerTimeoutError):
                refused += 1
    assert caught is None and refused > 30


@pytest.mark.parametrize("advance", [slimwire.Request.test, slimwire.Request.wait])
def test_an_interrupted_request_can_be_completed_or_has_failed(advance):
    outcomes = set()
    for moment in itertools.count():
        go = threading.Event()

        def peer(comm, go=go):
            go.wait()
            comm.allreduce(np.float32([0, 0, 0, 8]), codec="topk:ratio=0.25")

        with with_peer(peer) as comm, handling(signal.default_int_handler):
            feedback, total = slimwire.Feedback(4), np.zeros(8, np.float32)[::2]
            with comm.group(wait=False) as request:
                comm.allreduce(
                    np.float32([4, 1, 0, 0]), out=total, codec="topk:ratio=0.25", feedback=feedback
                )
            if advance is slimwire.Request.wait:
                go.set()
            try:
                with signal_at(moment) as sent:
                    advance(request)
                assert not sent
                break
            except KeyboardInterrupt:
                pass
            finally:
                go.set()
            try:
                request.wait()
                assert (total.tolist(), feedback.read().tolist()) == ([4, 0, 0, 8], [0, 1, 0, 0]), sent
                outcomes.add("completed")
            except slimwire.TransportError:
                assert not feedback.read().any(), sent
                outcomes.add("failed")
    assert outcomes == {"completed", "failed"}


def one_rank(transport=PollingTransport):
    return slimwire.Comm(transport({}, 0, 1), profile=SLOW_LINK)


@pytest.mark.parametrize(
    "call",
    [
        lambda: slimwire.explain(SLOW_LINK, 1000, codec="none", algorithm="gather"),
        lambda: slimwire.CostTable.measure(lambda tokens: 1.0, [1, 2], repeats=1, own_clock=True),
        lambda: slimwire.Feedback(4).read(),
        lambda: one_rank().close(),
    ],
)
def test_no_callback_or_destructor_loses_an_interrupt(call):
    for moment in itertools.count():
        error, caught = Preempted(), None
        try:
            with handling(functools.partial(throw, error)), signal_at(moment) as sent:
                call()
        except Preempted as raised:
            caught = raised
        if not sent:
            break
        assert caught is error, sent
    assert moment > 10


class Signalling(PollingTransport):
    is_armed = False

    def send(self, *arguments):
        if Signalling.is_armed:
            Signalling.is_armed = False
            signal.raise_signal(signal.SIGUSR1)
        return super().send(*arguments)


def discards_its_arguments(number, frame):
    del number, frame
    raise Preempted


def runs_once(*arguments):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise Preempted


class Trainer:
    def stop(self, number, frame):
        raise Preempted

    __call__ = stop


@pytest.mark.parametrize("handler", [discards_its_arguments, runs_once, Trainer().stop, Trainer()])
def test_a_handler_s_exception_is_not_taken_for_the_transport_s(handler):
    with with_peer(sum_each_step, Signalling) as comm, handling(handler), pytest.raises(Preempted):
        Signalling.is_armed = True
        comm.allreduce(ONES)


def test_a_handler_cannot_enter_or_free_the_call_that_it_interrupts():
    def handler(number, frame):
        with pytest.raises(slimwire.ArgumentError, match="in a call"):
            comm.allreduce(ONES)
        comm.close()

    with with_peer(sum_each_step, Signalling) as comm, handling(handler):
        Signalling.is_armed = True
        np.testing.assert_array_equal(comm.allreduce(ONES), 11 * ONES)
        with pytest.raises(slimwire.TransportError, match="interrupted"):
            comm.allreduce(ONES)


def test_a_group_works_in_an_exit_stack():
    with with_peer(sum_each_step) as comm, ExitStack() as stack:
        stack.enter_context(comm.group())
        total = comm.allreduce(ONES)
    np.testing.assert_array_equal(total, 11 * ONES)


def in_child(function):
    """Fails if `function` fails or hangs in a forked child."""
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            function()
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("end", ["close", "collect"])
def test_a_child_leaves_its_parent_s_communicator_alone(end):
    parent, touched = os.getpid(), []

    class Watched(PollingTransport):
        def __getattribute__(self, name):
            if os.getpid() != parent:
                touched.append(name)
            return super().__getattribute__(name)

        def __del__(self):
            touched.append("freed")

    comm = one_rank(Watched)

    def child():
        nonlocal comm
        assert comm.profile == SLOW_LINK
        for call in blocking, grouped, started, lambda comm, x: comm.probe():
            with pytest.raises(slimwire.ArgumentError, match="before a fork"):
                call(comm, ONES)
        if end == "close":
            comm.close()
        comm = None
        gc.collect()
        assert not touched
        np.testing.assert_array_equal(one_rank().allreduce(ONES), ONES)

    in_child(child)
    np.testing.assert_array_equal(comm.allreduce(ONES), ONES)


def test_a_child_is_refused_a_request_that_another_thread_was_waiting_for():
    go, waiting = threading.Event(), threading.Event()

    class Announcing(PollingTransport):
        def wait(self, *arguments):
            waiting.set()
            super().wait(*arguments)

    def child():
        for call in request.test, request.wait, lambda: comm.allreduce(ONES):
            with pytest.raises(slimwire.ArgumentError, match="before a fork"):
                call()

    with with_peer(lambda comm: go.wait() and sum_each_step(comm), Announcing) as comm:
        with comm.group(wait=False) as request:
            total = comm.allreduce(ONES)
        waiting.clear()
        waiter = threading.Thread(target=request.wait)
        waiter.start()
        waiting.wait()
        try:
            in_child(child)
        finally:
            go.set()
            waiter.join()
    np.testing.assert_array_equal(total, 11 * ONES)
