"""The process of one grammar. It is forked by the supervisor, and may be killed at any time."""

import mmap
import os
import pickle
import resource
import signal
import socket
import threading
import time

import psutil
from llguidance import LLTokenizer

from ayaserver.grammars import wire
from ayaserver.grammars.matching import Matching, UnenforceableError

_GREEDY_SECONDS = 0.5  # of CPU time for one trial or job, after which the engine goes first


def work(connection: socket.socket, memory: int, tokenizer: LLTokenizer) -> None:
    _cap_memory()
    shared = mmap.mmap(memory, 0)
    signal.alarm(wire.TRIAL_SECONDS)
    tried = threading.Event()
    (watcher := threading.Thread(target=_watch_trial, args=(tried,), daemon=True)).start()
    try:
        matching = Matching(tokenizer, pickle.load(shared), shared)
    except UnenforceableError as error:
        wire.send(connection, wire.Refusal(str(error)))
        return
    tried.set()
    watcher.join()  # or it might set the alarm again
    signal.alarm(0)
    wire.send(connection, wire.Done([], matching.mask_seconds))
    while job := wire.receive(connection):
        began = time.process_time()
        results = matching.do(job)
        wire.send(connection, wire.Done(results, matching.mask_seconds))
        if time.process_time() - began > _GREEDY_SECONDS:
            _lower_priority()


def _cap_memory() -> None:
    inherited = psutil.Process().memory_info().data
    cap, (_, hard) = inherited + wire.WORKER_BYTES, resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (cap if hard < 0 else min(cap, hard), hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _watch_trial(tried: threading.Event) -> None:
    while not tried.wait(0.1):
        if time.process_time() > _GREEDY_SECONDS:
            signal.alarm(wire.SLOW_TRIAL_SECONDS)
            _lower_priority()
            return


def _lower_priority() -> None:
    for thread in psutil.Process().threads():  # on Linux, each has its own priority
        if os.getpriority(os.PRIO_PROCESS, thread.id) < 10:
            os.setpriority(os.PRIO_PROCESS, thread.id, 10)
