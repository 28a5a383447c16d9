import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fatwood as fw
from support.faults import files, number_of, numbered, rounds


@pytest.mark.parametrize(
    "sizes", [(None, None), (16_000, 16_000), (None, 16_000)], ids=["files", "shards", "one of each"]
)
def test_without_overwrite_exactly_one_of_two_writers_wins(sizes, tmp_path):
    def save(path, number, both_written):
        waits = [both_written.wait]

        def meet(done, total):
            return done == total and waits and waits.pop()()

        try:
            fw.save(numbered(number), path, max_shard_size=sizes[number], durable=False, progress=meet)
        except FileExistsError:
            return []
        return [number]

    with ThreadPoolExecutor(2) as pool:
        for attempt in range(rounds(100, 2000)):
            (folder := tmp_path / str(attempt)).mkdir()
            path, barrier = folder / "model.bpk", threading.Barrier(2, timeout=60)
            first, second = pool.map(save, [path] * 2, (0, 1), [barrier] * 2)
            assert first + second == [number_of(path)]
            assert len(files(folder)) == (4 if sizes[number_of(path)] else 1)


def test_readers_see_one_checkpoint_while_two_writers_replace_it(path):
    def save(number):
        size = None if number % 5 == 4 else 8000 * (1 + number % 3)
        fw.save(numbered(number), path, max_shard_size=size, overwrite=True, durable=False)

    save(0)
    seen = set()
    with ThreadPoolExecutor(2) as pool:
        writers = [
            pool.submit(lambda first: [save(first + n) for n in range(rounds(150, 3000))], first)
            for first in (0, 10_000)
        ]
        while not all(writer.done() for writer in writers):
            seen |= {number_of(path), number_of(path.parent)}
    assert [writer.exception() for writer in writers] == [None, None]
    save(0)
    assert (number_of(path), len(files(path.parent))) == (0, 7)
    assert len(seen) > 1
