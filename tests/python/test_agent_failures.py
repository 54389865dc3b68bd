"""Peers that stall or die, Ctrl-C, fork, and the end of the program."""

import signal
import socket
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import iris_shmem
import numpy as np
import pytest
from agent_support import (
    REMOTE_BYTES,
    SECONDS,
    ctrl_c_soon,
    pattern,
    remote_target,
    run_python,
    start_python,
    stop,
    until,
)
from iris_shmem import Agent


@pytest.fixture
def stalled():
    """A read from a process that is stopped."""
    with Agent("here") as agent, remote_target() as (process, metadata):
        data = np.zeros(REMOTE_BYTES, np.uint8)
        peer = agent.add_peer(metadata)
        peer.notify(b"connected", SECONDS)
        stop(process)
        agent.register(data)
        yield agent, process, peer, data, lambda: peer.read(data, peer.region("data"))


def test_a_wait_ends_at_its_timeout_or_on_ctrl_c_and_the_transfer_goes_on(stalled):
    agent, process, peer, data, read = stalled
    transfer = read()
    with pytest.raises(iris_shmem.StillRunningError, match="still running"):
        transfer.wait(0.01)
    with pytest.raises(iris_shmem.BusyError):
        transfer.post()
    with pytest.raises(TimeoutError, match="was not sent"):
        peer.notify(b"behind it", 0.01)
    for call in (transfer.wait, agent.next_event, lambda: peer.notify(b"")):
        with pytest.raises(KeyboardInterrupt), ctrl_c_soon():
            call()
    process.send_signal(signal.SIGCONT)
    transfer.wait(SECONDS)
    assert np.array_equal(data, pattern(REMOTE_BYTES, 7))


def test_a_transfer_that_has_timed_out_is_not_said_to_be_running():
    with Agent("here", timeout=0.05) as agent, remote_target() as (process, metadata):
        peer = agent.add_peer(metadata)
        stop(process)
        transfer = peer.read(agent.register(bytearray(REMOTE_BYTES)), peer.region("data"))
        with pytest.raises(iris_shmem.TimeoutError, match="no progress") as failure:
            transfer.wait(SECONDS)
        assert not isinstance(failure.value, iris_shmem.StillRunningError)


def test_an_exception_cancels_the_transfer_of_a_with_block(stalled):
    _, process, peer, data, read = stalled
    with pytest.raises(ZeroDivisionError), read() as transfer:
        raise ZeroDivisionError
    process.send_signal(signal.SIGCONT)
    peer.notify(b"resumed", SECONDS)
    with pytest.raises(iris_shmem.CancelledError):
        transfer.done()
    assert not data.any()


def test_a_dropped_transfer_finishes(stalled):
    _, process, peer, data, read = stalled
    read()
    process.send_signal(signal.SIGCONT)
    peer.notify(b"behind it", SECONDS)
    assert np.array_equal(data, pattern(REMOTE_BYTES, 7))


def test_a_death_fails_transfers_and_a_dropped_one_warns(stalled):
    agent, process, peer, _, read = stalled
    read()
    kept = read()
    process.kill()
    with pytest.raises(iris_shmem.PeerError, match="remote"):
        kept.wait(SECONDS)
    assert agent.next_event(SECONDS).kind == "died" and not peer.alive
    with pytest.warns(RuntimeWarning, match="1 transfers .* nobody waited for"):
        agent.close()


def test_closing_ends_the_wait_of_another_thread(stalled):
    agent, _, _, data, read = stalled
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(read().wait, SECONDS)
        until(waiting.running)
        agent.close()
        assert isinstance(waiting.exception(), iris_shmem.CancelledError | iris_shmem.PeerError)
    assert not data.any()


def test_a_silent_listener_times_out_and_holds_up_no_ctrl_c():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with pytest.raises(KeyboardInterrupt), Agent("here") as agent:
            with pytest.raises(TimeoutError):
                agent.send_metadata(silent.getsockname(), timeout=0.01)
            with ctrl_c_soon():
                agent.fetch_metadata(silent.getsockname(), 10 * SECONDS)
    agent.close()


def test_a_forked_child_is_refused_and_an_ending_program_leaves_in_order():
    program = """
import os, sys, warnings, iris_shmem
warnings.simplefilter("ignore", DeprecationWarning)
agent = iris_shmem.Agent("brief")
peer = agent.add_peer(sys.argv[1])
if not os.fork():
    try:
        agent.metadata()
    except iris_shmem.ArgumentError as error:
        print(error)
    sys.exit()
os.wait()
for number in range(100):
    peer.write([], [], notify=bytes([number]) * 10_000)
"""
    with Agent("here") as agent:
        assert "does not survive fork" in run_python("-c", program, agent.metadata())
        events = [agent.next_event(SECONDS) for _ in range(101)]
    assert [event.data[-1] for event in events[:-1]] == list(range(100))
    assert events[-1].kind == "left"


def test_a_dropped_batch_finishes_though_one_of_its_requests_was_refused(stalled):
    agent, process, peer, data, _ = stalled
    whole, nowhere = peer.region("data"), iris_shmem.Blocks(0, 1, "nothing")
    batch = peer.batch([("read", data, whole), ("read", data[:1], nowhere)]).post()
    with pytest.raises(iris_shmem.NotFoundError):
        batch.request_done(1)
    del batch
    process.send_signal(signal.SIGCONT)
    with pytest.warns(RuntimeWarning, match="request 1"):
        peer.notify(b"behind it", SECONDS)
        agent.close()
    assert np.array_equal(data, pattern(REMOTE_BYTES, 7))


def test_destructors_may_clean_up_while_the_interpreter_ends():
    program = """
import os, sys, iris_shmem
from iris_shmem.nixl import nixl_agent
class Owner:
    def __init__(self):
        self.agent, self.nixl, self.write = iris_shmem.Agent("owner"), nixl_agent("nixl"), os.write
        self.region = self.agent.register(bytearray(8))
    def __del__(self):
        self.nixl.invalidate_local_metadata("127.0.0.1", self.port)
        self.region.deregister()
        self.agent.close()
        self.write(1, b"cleaned up")
owner = Owner()
owner.port = int(sys.argv[1])
"""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert run_python("-c", program, listener.getsockname()[1]) == "cleaned up"


def test_after_a_failed_close_the_memory_stays_until_the_peer_has_ended():
    program = """
import sys, iris_shmem
agent = iris_shmem.Agent("writer")
peer, data = agent.add_peer(sys.argv[1]), agent.register(bytearray(16 << 20))
write = peer.transfer("write", data, peer.region("data"))
write.post().wait()
print(flush=True)
while True:
    write.post().wait()
"""
    unstoppable_copies = {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}

    def stop_a_writer_and_close():
        agent = Agent("here", timeout=0.1)
        array = agent.array(16 << 20, np.uint8)
        region, memory = agent.register(array, "data"), weakref.ref(array)
        del array
        with start_python("-c", program, agent.metadata(), **unstoppable_copies) as writer:
            try:
                assert writer.stdout.readline() == "\n"
                time.sleep(0.01)
                stop(writer)
                agent.close()  # succeeds if the writer was between two copies
            except TimeoutError:
                for call in (agent.close, region.deregister):
                    with pytest.raises(TimeoutError, match="still uses the memory"):
                        call()
                assert memory() is not None
                return agent, memory
            finally:
                writer.kill()

    agent, memory = until(stop_a_writer_and_close)
    until(lambda: memory() is None)
    agent.close()


def test_a_fetch_waits_for_a_listener_that_is_not_up_yet():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    with Agent("early") as agent, ThreadPoolExecutor(2) as pool:
        with pytest.raises(iris_shmem.PeerError, match="refused$"):
            agent.fetch_metadata(address, wait=False)
        fetched, sent = (
            pool.submit(agent.fetch_metadata, address),
            pool.submit(agent.send_metadata, address),
        )
        with pytest.raises(iris_shmem.PeerError, match="did not come up within 0.3 s"):
            agent.fetch_metadata(address, 0.3)
        with Agent("late", listen=address) as late:
            assert fetched.result().name == "late" and sent.result() is None
            assert late.peer("early").alive
