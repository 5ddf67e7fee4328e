"""PyTorch with fused SGD and channels-last images: eager, compiled, and DDP over gloo."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from torch import distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.layers import sequential
from benchmarks.peers import WARM_UP_STEPS, Job, Result, measure
from benchmarks.workloads import MOMENTUM, Workload


def module(workload: Workload) -> nn.Module:
    net = sequential(nn, workload)
    for layer in net.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = True
    return net


def eager(job: Job) -> Iterator[Result]:
    return _train(job, _objective)


def compiled(job: Job) -> Iterator[Result]:
    return _train(job, lambda net: torch.compile(_objective(net), dynamic=False))


def distributed(job: Job) -> Iterator[Result]:
    """A process on each core, which share each batch between them."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as others:
        meeting = (Path(folder) / "meeting").as_uri()
        for rank in range(1, len(job.cores)):
            process = multiprocessing.get_context("spawn").Process(target=_follow, args=(rank, job, meeting))
            process.start()
            others.callback(process.kill)
        yield from _replica(0, job, meeting)


def _follow(rank: int, job: Job, meeting: str) -> None:
    for _ in _replica(rank, job, meeting):
        pass


def _replica(rank: int, job: Job, meeting: str) -> Iterator[Result]:
    os.sched_setaffinity(0, [job.cores[rank]])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, rank=rank, world_size=len(job.cores))
    parallel = partial(nn.parallel.DistributedDataParallel, gradient_as_bucket_view=True, static_graph=True)
    return _train(job, lambda net: _objective(parallel(net)), slice(rank, None, len(job.cores)))


def _objective(net: nn.Module) -> Callable:
    return lambda x, y: cross_entropy(net(x), y)


def _train(
    job: Job, objective_of: Callable[[nn.Module], Callable], share: slice = slice(None)
) -> Iterator[Result]:
    torch.set_flush_denormal(True)
    workload = job.workload
    net = module(workload)
    x, y = torch.from_numpy(job.x).reshape(-1, *workload.input_shape), torch.from_numpy(job.y).long()
    if x.ndim == 4:
        net = net.to(memory_format=torch.channels_last)
    # Rows are gathered in the order that they have in memory, and then seen as channels first again.
    stored = x.movedim(1, -1).contiguous()
    objective, batches = objective_of(net), torch.from_numpy(job.batches()).flatten(0, 1).long()
    optimiser = torch.optim.SGD(net.parameters(), workload.learning_rate, MOMENTUM, fused=True)

    def train(batches: torch.Tensor) -> None:
        for rows in batches[:, share]:
            batch = stored.index_select(0, rows)
            optimiser.zero_grad()
            objective(batch.movedim(-1, 1) if x.ndim == 4 else batch, y.index_select(0, rows)).backward()
            optimiser.step()

    @torch.no_grad()
    def loss() -> float:
        return cross_entropy(torch.cat([net(block) for block in x.split(512)]), y).item()

    train(batches[:WARM_UP_STEPS])
    start = {key: torch.from_numpy(array) for key, array in workload.initial_weights().items()}
    while True:
        net.load_state_dict(start)
        optimiser.state.clear()
        if dist.is_initialized():
            dist.barrier()
        yield measure(batches.numel(), lambda: train(batches), loss)
