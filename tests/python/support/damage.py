"""Every small way to damage a file's bytes, in any format."""

import fatwood as fw
from support import assert_same_state


def flipped(file, position, bit=0):
    return file[:position] + bytes([file[position] ^ 1 << bit]) + file[position + 1 :]


def flips(file, end=None):
    """`file` with each bit flipped in turn, or each bit of the bytes before `end`."""
    return [flipped(file, position, bit) for position in range(len(file[:end])) for bit in range(8)]


def cuts(file):
    return [file[:length] for length in range(len(file))]


def refusals(files, expected):
    """How many of `files` a checked load refuses. Each of the others must give `expected`."""
    count = 0
    for file in files:
        try:
            state = fw.load(file, verify=True)
        except fw.FormatError:
            count += 1
        else:
            assert_same_state(state, expected)
    return count
