"""The time per batch that cannot be spread over cores, and the rate that it would allow: for imagenet.py."""

import sys
import time

import imagenet_loaders as loaders

from mslaunch.pipeline.native import extension

EPOCHS = 3


class Timed:
    """Stands for the extension, and adds up the CPU time spent in its kernel."""

    def __init__(self):
        self.module, self.seconds, self.last = extension.load(), [], ()

    def __getattr__(self, name):
        return getattr(self.module, name)

    def run(self, *arguments):
        start = time.thread_time()
        undone = self.module.run(*arguments)
        self.seconds.append(time.thread_time() - start)
        self.last = arguments
        return undone

    def held_per_image(self):
        """The kernel's own share under the GIL, timed on paths that it refuses before opening them."""
        *program, paths, keys, drawn, out = self.last
        refused, calls = [f"{path}\0" for path in paths], 1000
        start = time.thread_time()
        for _ in range(calls):
            self.module.run(*program, refused, keys, drawn, out)
        return (time.thread_time() - start) / calls / len(paths)


def main(folder):
    timed = Timed()
    extension.load = lambda: timed
    for loaders.BATCH in (16, 64, 256):
        batches = loaders.mslaunch(folder, "training")
        sum(1 for _ in batches)
        timed.seconds.clear()
        start = time.process_time()
        images = sum(len(batch) for _ in range(EPOCHS) for batch, _ in batches)
        total, kernel = time.process_time() - start, sum(timed.seconds)
        serial = (total - kernel) / images + timed.held_per_image()
        print(
            f"Batch {loaders.BATCH}: {serial * loaders.BATCH * 1e6:.0f} µs a batch outside the parallel kernel, "
            f"{serial * images / total:.1%} of the CPU time, which caps one process at {1 / serial:,.0f} images/s"
        )
        batches.close()


if __name__ == "__main__":
    main(sys.argv[1])
