"""Making system calls answer this process as another file system would, through seccomp. It cannot be undone."""

import ctypes
import errno
import fcntl
import os
import queue
import resource
import struct
import threading

NUMBERS = {
    "open": 2, "close": 3, "flock": 73, "fsync": 74, "ftruncate": 77, "rename": 82, "mkdir": 83, "rmdir": 84,
    "link": 86, "unlink": 87, "chmod": 90, "fchmod": 91, "openat": 257, "renameat": 264, "linkat": 265,
    "fchmodat": 268, "fallocate": 285, "renameat2": 316, "seccomp": 317,
}  # fmt: skip
"""On x86-64."""

# Not every build of Python has `os.O_TMPFILE`, which is this bit together with `O_DIRECTORY`.
O_TMPFILE_BIT = 0o20000000
KILL = -1
LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
ALLOW = (RETURN, 0, 0, 0x7FFF_0000)
libc = ctypes.CDLL(None, use_errno=True)


def install(program, flags=0):
    """Filters the calls of this thread, and of those that it starts."""
    text = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(text)))
    no_new_privileges, set_filter = (38, 1, 0, 0, 0), (NUMBERS["seccomp"], 1, flags, ctypes.addressof(header))
    assert libc.prctl(*map(ctypes.c_ulong, no_new_privileges)) == 0
    outcome = libc.syscall(*map(ctypes.c_ulong, set_filter))
    assert outcome >= 0, os.strerror(ctypes.get_errno())
    return outcome


def answer(calls, code, *, argument=0, test=IF_AT_LEAST, value=0):
    """From now on, `calls` fail with the error `code` where their `argument` passes the `test`. 0 feigns success."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for call in calls.split():
        verdict = (RETURN, 0, 0, 0x8000_0000 if code == KILL else 0x5_0000 + code)
        is_call = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 3, NUMBERS[call])]
        install([*is_call, (LOAD, 0, 0, 16 + 8 * argument), (test, 0, 1, value), verdict, ALLOW])


def repeat(calls):
    """From now on, `calls` are made twice and give the second answer, as when NFS loses the first."""
    receive, send, notify, new_listener = 0xC050_2100, 0xC018_2101, (RETURN, 0, 0, 0x7FC0_0000), 8
    listeners = queue.SimpleQueue()

    def serve():
        listener = listeners.get()
        while True:
            fcntl.ioctl(listener, receive, request := bytearray(80))
            identity, _, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
            for _ in range(2):
                has_failed = libc.syscall(*map(ctypes.c_ulong, (number, *arguments))) < 0
            fcntl.ioctl(listener, send, struct.pack("QqiI", identity, 0, -ctypes.get_errno() * has_failed, 0))

    threading.Thread(target=serve, daemon=True).start()
    tests = [step for call in calls.split() for step in ((IF_EQUAL, 0, 1, NUMBERS[call]), notify)]
    listeners.put(install([(LOAD, 0, 0, 0), *tests, ALLOW], new_listener))


def refuse_flag(flag, code):
    answer("open", code, argument=1, test=IF_ANY_BIT, value=flag)
    answer("openat", code, argument=2, test=IF_ANY_BIT, value=flag)


QUIRKS = {
    "local locks": lambda: answer("flock", 0),
    "no lock daemon": lambda: answer("flock", errno.ENOLCK),
    "no locks": lambda: answer("flock", errno.ENOSYS),
    "no unnamed files": lambda: refuse_flag(O_TMPFILE_BIT, errno.EOPNOTSUPP),
    "no direct writes": lambda: refuse_flag(os.O_DIRECT, errno.EINVAL),
    "no links": lambda: answer("link linkat", errno.EPERM),
    "only plain renames": lambda: answer("renameat2", errno.EINVAL, argument=4, value=1),
    "no fsync": lambda: answer("fsync", errno.EINVAL),
    "no sizing": lambda: answer("fallocate ftruncate", errno.EOPNOTSUPP),
    "no modes": lambda: answer("chmod fchmod fchmodat", errno.EPERM),
}
FILE_SYSTEMS = {
    "NFS": ["local locks", "no unnamed files", "only plain renames"],
    "NFS without locks": ["no lock daemon", "no unnamed files", "only plain renames"],
    "a bucket": [
        "no locks", "no unnamed files", "no direct writes", "no links", "only plain renames", "no fsync", "no sizing",
        "no modes",
    ],
    "unnamed files, local locks": ["local locks"],
    "unnamed files, no links": ["no links", "only plain renames"],
}  # fmt: skip


def behave_as(file_system):
    for quirk in FILE_SYSTEMS[file_system]:
        QUIRKS[quirk]()
