"""Repairs what Wine 8 answers wrongly. `windows-python` loads this into every Python that it starts.

psutil cannot learn a process's program, and GetProcessTimes gives the caller's CPU time for any process.
Three calls that real Windows has are missing, and get stand-ins that follow the phnt headers.
Each module is repaired as it is imported, so that a Python that needs neither starts no slower.
"""

import os
import sys
import time
from importlib.machinery import PathFinder

_cpu = {}


def _counted(repair):
    """For a benchmark, which names a file: adds the call's CPU seconds to the double in it."""
    if not (path := os.environ.get("WINE_REPAIRS_CLOCK")):
        return repair
    import ctypes
    import mmap

    with open(path, "r+b") as file:
        clock = ctypes.c_double.from_buffer(mmap.mmap(file.fileno(), 0))

    def counted(*arguments):
        began = time.thread_time()
        answer = repair(*arguments)
        spent = time.thread_time() - began
        clock.value += spent
        return answer

    return counted


def _cpu_seconds(pid, started):
    """The sum over its threads, which Wine has right. It is dear, and drops when a thread ends."""
    import psutil
    from psutil import _pswindows

    asked, seconds = _cpu.get((pid, started), (0, 0.0))
    if time.monotonic() - asked > 0.25:
        try:
            threads = _pswindows.Process(pid).threads()
        except (psutil.Error, OSError):
            threads = []
        seconds = max(seconds, sum(each.user_time + each.system_time for each in threads))
        _cpu[pid, started] = time.monotonic(), seconds
    return seconds


def _repair_times(module):
    from ctypes.wintypes import DWORD, HANDLE

    times, pid_of = module._times, module.declare(module.kernel32, "GetProcessId", DWORD, HANDLE)

    def repaired(handle):
        found = times(handle)
        if found and module._program(handle).lower().endswith(("python.exe", "pythonw.exe")):
            return *found[:2], _cpu_seconds(pid_of(handle), found[0])
        return found and (*found[:2], 0.0)

    module._times = _counted(repaired)


def _repair_psutil(module):
    def exe(self):
        import psutil

        from gpuwatch.system.windows.processes import origin

        if (found := origin(self.pid)) is None:
            raise psutil.NoSuchProcess(self.pid)
        return found[0]

    module.Process.exe = module.memoize_when_activated(exe)


def _add_native_calls(native):
    import ctypes
    from ctypes import byref, sizeof
    from ctypes.wintypes import DWORD, HANDLE, LONG, LPVOID, ULONG, USHORT

    import psutil

    api, size_t, success, no_more, too_small = native.api, ctypes.c_size_t, 0, -0x7FFFFFE6, -0x3FFFFFFC
    pid_of = api.declare(api.kernel32, "GetProcessId", DWORD, HANDLE)
    get_times = api.declare(api.kernel32, "GetProcessTimes", DWORD, HANDLE, *[LPVOID] * 4)

    def born(handle):
        times = [ctypes.c_uint64() for _ in range(4)]
        get_times(handle, *map(byref, times))
        return times[0].value, pid_of(handle)

    @ctypes.WINFUNCTYPE(LONG, HANDLE, DWORD, ULONG, ULONG, LPVOID)
    @_counted
    def next_process(previous, access, attributes, flags, out):
        """A handle to the process that was born next after the given one, as the kernel's list has them."""
        after = born(previous) if previous else (0, 0)
        handles = {
            born(handle): handle for pid in psutil.pids() if (handle := api.OpenProcess(access, 0, pid))
        }
        begun = (birth for birth in handles if birth > after and api.unix_time(birth[0]) < time.time() + 1)
        found = HANDLE.from_address(out).value = handles.pop(min(begun, default=None), None)
        for handle in handles.values():
            api.CloseHandle(handle)
        return success if found else no_more

    def structure(**fields):
        return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})

    head = {"count": size_t, "reserved": size_t}
    own_entry = structure(
        value=size_t, handles=size_t, pointers=size_t, access=ULONG, type=ULONG, attributes=ULONG, spare=ULONG
    )
    system_entry = structure(
        object=LPVOID, pid=size_t, value=size_t, access=ULONG, trace=USHORT, type=USHORT, rest=ULONG * 2
    )

    def handle_table(pid, address):
        whole = ctypes.create_string_buffer(2**16)
        while native.query_system(64, whole, len(whole), byref(needed := ULONG())):
            whole = ctypes.create_string_buffer(2 * needed.value)
        every = structure(**head, entries=system_entry * size_t.from_buffer(whole).value).from_buffer(whole)
        own = [
            own_entry(each.value, 1, 1, each.access, each.type) for each in every.entries if each.pid == pid
        ]
        return bytes(structure(**head, entries=own_entry * len(own))(len(own), 0, tuple(own)))

    def command_line(pid, address):
        """Only the kernel could read it in a process that is closed to us, so a test leaves it in a file."""
        with open(os.path.join(os.environ["GPUWATCH_HOME"], f"command-{pid}"), "rb") as file:
            text = file.read()
        string = structure(length=USHORT, room=USHORT, text=LPVOID)
        return bytes(string(len(text), len(text), address + sizeof(string))) + text

    @ctypes.WINFUNCTYPE(LONG, HANDLE, ctypes.c_int, LPVOID, ULONG, LPVOID)
    @_counted
    def query_process(process, kind, buffer, room, needed):
        try:
            answer = {51: handle_table, 60: command_line}[kind](pid_of(process), buffer)
        except (KeyError, OSError):
            return api.NtQueryInformationProcess(process, kind, buffer, room, needed)
        if needed:
            ULONG.from_address(needed).value = len(answer)
        if len(answer) > room:
            return too_small
        ctypes.memmove(buffer, answer, len(answer))
        return success

    native.next_process, native.query_process = next_process, query_process


_REPAIRS = {
    "gpuwatch.system.windows.processes": _repair_times,
    "gpuwatch.system.windows.native": _add_native_calls,
    "psutil._pswindows": _repair_psutil,
}


class _Repairer:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in _REPAIRS or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), _REPAIRS[name](module))
        return spec


sys.meta_path.insert(0, _Repairer)
