"""Python ranks fit a line by DDP, to data from a Go rank. The argument is the Go program, built from main.go."""

import os
import sys

STEPS, ROWS = 100, 16


def train(go_rank: int) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("goccl")
    trainers = dist.new_group(range(go_rank))  # only its members take part in making it
    line = torch.nn.Linear(1, 1)
    model = torch.nn.parallel.DistributedDataParallel(line, process_group=trainers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    samples = torch.empty(ROWS, 2)
    for _ in range(STEPS):
        dist.scatter(samples, src=go_rank)
        loss = (model(samples[:, :1]) - samples[:, 1:]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.reduce(loss.detach(), dst=go_rank)
    if dist.get_rank() == 0:
        dist.send(torch.cat([line.weight[0], line.bias]), dst=go_rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    last = int(os.environ["WORLD_SIZE"]) - 1
    if int(os.environ["RANK"]) == last:
        os.execv(sys.argv[1], sys.argv[1:])
    train(last)
