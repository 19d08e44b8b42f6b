"""PyTorch's tensors on a GPU, beside an expert's sort there. Without one, the same path runs on the CPU."""

import importlib.util
from functools import partial
from typing import Any

import crcx
from benchmarks import workloads
from benchmarks.measure import ms, same, show, side_by_side

FNR: dict[str, Any] = {"loss": "false_negative_rate", "alpha": 0.1}
BATCHES = 50


def experts_sort(scores: Any, truth: Any) -> float:
    positives = truth.flatten(1).sum(1)
    ranked, order = scores[truth].sort()
    dropped = (1 / positives.double()).repeat_interleave(positives)[order].cumsum(0)
    return ranked[(dropped <= 0.1 * (len(truth) + 1) - 1).sum()].item()


def in_batches(*data: Any, **options: Any) -> Any:
    return crcx.calibrate_batches(zip(*(own.chunk(BATCHES) for own in data), strict=True), **options)


def run() -> None:
    if importlib.util.find_spec("torch") is None:
        print("PyTorch is not installed")
        return
    import torch

    class Remote(torch.Tensor):
        def __dlpack_device__(self) -> tuple[int, int]:
            return 2, 0

        def cpu(self) -> Any:
            return self.as_subclass(torch.Tensor)

    has_gpu = torch.cuda.is_available()
    print(
        torch.cuda.get_device_name() if has_gpu else "No GPU: the device's path on the CPU, whose times have no target"
    )

    def there(array: Any) -> Any:
        return torch.as_tensor(array).cuda() if has_gpu else torch.as_tensor(array).as_subclass(Remote)

    def target(most: float) -> float | None:
        return most if has_gpu else None

    for name, make in (("segmentation", workloads.segmentation), ("multilabel", workloads.multilabel)):
        data = [there(own) for own in make()]
        sort, call = partial(experts_sort, *data), partial(crcx.calibrate, *data, curve=False, **FNR)
        same(sort(), call().lambda_hat, in_batches(*data, **FNR).lambda_hat)
        expert, ours, batches = side_by_side(sort, call, partial(in_batches, *data, **FNR), rounds=2)
        show(f"{name}, no curve", ours / expert, "x expert's sort", most=target(2), note=ms(ours))
        show(
            f"{name}, {BATCHES} batches",
            1e3 * batches,
            "ms",
            most=target(60),
            note=f"{batches / expert:.2f} x the sort",
        )
    images = 8 if has_gpu else 1
    maps = there(torch.randint(19, (images, 512, 1024)))
    scores = there(torch.rand(images, 19, 512, 1024, dtype=torch.bfloat16))
    [time] = side_by_side(lambda: crcx.calibrate_batches([(scores, maps)] * 12, per_class=True, **FNR), rounds=2)
    show(f"12 batches of {images} label maps, per class", time, "s", most=target(0.4))
    host = workloads.grades(10**7, 10)
    call = partial(crcx.calibrate, loss="ordinal_weighted", alpha=0.1, curve=False)
    ours, plain = side_by_side(partial(call, *map(there, host)), partial(call, *host), rounds=2)
    show("10,000,000 x 10 grades", ours / plain, "x host arrays", most=target(2), note=ms(ours))
