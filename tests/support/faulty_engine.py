"""`verify`'s engine process, with the fault that FAULT names planted once it has started."""

import os
import random
import time

import torch

from ayaserver.verifying import examiner


def plant(engine, fault):
    kernels = next(iter(engine.runner.decoder.kernels.values()))
    attention, chance, calls = kernels.attention, random.Random(0), 0

    def faulty(queries, cache, batch, scale, window):
        nonlocal calls
        calls += 1
        out = attention(queries, cache, batch, scale * (1.002 if fault == "wrong" else 1), window)
        if fault == "varying" and chance.random() < 0.2:
            out = out.nextafter(out + 1)
        if fault == "greedy" and calls == 20:
            held = torch.ones(2**27, device=out.device)
            time.sleep(0.2)
            del held
        if fault == "hung" and calls == 20:
            time.sleep(600)
        return out

    kernels.attention = faulty
    if fault == "idle":  # it goes on stepping, but schedules nothing
        engine.scheduler.schedule = lambda drafts: time.sleep(0.05) or []


if __name__ == "__main__":
    start_engine = examiner.start_engine

    def start_with_fault(*arguments):
        engine, capacity = start_engine(*arguments)
        plant(engine, os.environ["FAULT"])
        return engine, capacity

    examiner.start_engine = start_with_fault
    examiner.main()
