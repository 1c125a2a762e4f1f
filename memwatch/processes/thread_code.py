"""The machine code of a thread that runs some Python source in another process, and then ends.

A debugger could run the source on a thread of the job. But that thread may be at a point where
Python cannot be entered, the job's signal handlers would run inside our code, and the debugger
would have to stay until it gets the GIL. A new thread has none of these faults. It needs a start
function, which is too short to be worth a compiler at install time:

    pthread_sigmask(SIG_SETMASK, every_signal, NULL);
    pthread_detach(pthread_self());
    if (Py_IsInitialized()) {
        PyGILState_Ensure();
        collects = PyGC_Disable();  // or the job's finalizers could run on this thread
        if ((names = PyDict_New())) {
            // No bytecode has run yet, so no other thread can have forked.
            if (collects && (code = Py_CompileString(IN_CHILD, "posix", Py_file_input))) {
                handler = Py_BuildValue("{sN}", "after_in_child", PyFunction_New(code, names));
                fork = PyObject_GetAttrString(PyImport_AddModule("posix"), "register_at_fork");
                PyObject_VectorcallDict(fork, NULL, 0, handler);
            }
            Py_DecRef(PyRun_StringFlags(source, Py_file_input, names, names, NULL));
            PyErr_Clear();
        }
        if (collects) PyGC_Enable();
        Py_DecRef(names);
        PyGILState_Release(PyGILState_UNLOCKED);
    }
    return munmap(image, size);  // as a jump, because this code is in the image

The instructions are for x86-64, with the System V calling convention.
"""

import mmap
import signal
import struct
from typing import NamedTuple

FUNCTIONS = (
    "pthread_sigmask",
    "pthread_self",
    "pthread_detach",
    "munmap",
    "Py_IsInitialized",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyGC_Disable",
    "PyGC_Enable",
    "PyDict_New",
    "Py_CompileString",
    "PyFunction_New",
    "Py_BuildValue",
    "PyImport_AddModule",
    "PyObject_GetAttrString",
    "PyObject_VectorcallDict",
    "PyRun_StringFlags",
    "PyErr_Clear",
    "Py_DecRef",
)

_POINTER_BYTES, _SIGNAL_SET_BYTES = 8, 128
_PY_FILE_INPUT, _GIL_UNLOCKED = 257, 1

# The code has the image's first page to itself, so that no page is writable and executable.
_TABLE = mmap.PAGESIZE
_THREAD_ID = _TABLE + _POINTER_BYTES * len(FUNCTIONS)
_EVERY_SIGNAL = _THREAD_ID + _POINTER_BYTES
_IN_CHILD = "if globals().get('is_loading', True): __import__('gc').enable()"
"""A child that is forked while the source runs has no thread that would switch the collector on."""
_TEXTS = (_IN_CHILD, "posix", "{sN}", "after_in_child", "register_at_fork")
_FIRST_TEXT = _EVERY_SIGNAL + _SIGNAL_SET_BYTES
_SOURCE = _FIRST_TEXT + sum(len(text) + 1 for text in _TEXTS)

# rbx holds the image's address, r12 holds `names`, r13 holds `collects`, and r14 holds `handler`.
_INSTRUCTIONS = {
    "endbr64": "f30f1efa",
    "push rbx, r12 to r15": "53 4154 4155 4156 4157",
    "pop r15 to r12, rbx": "415f 415e 415d 415c 5b",
    "mov rsi, r12": "4c89e6",
    "mov rdx, rax": "4889c2",
    "mov r14, rax": "4989c6",
    "mov rcx, r14": "4c89f1",
    "mov eax, N": "b8",
    "test rax": "4885c0",
    "mov rbx, rdi": "4889fb",
    "mov rdi, rbx": "4889df",
    "mov rdi, rax": "4889c7",
    "mov rdi, r12": "4c89e7",
    "mov rdx, r12": "4c89e2",
    "mov rcx, r12": "4c89e1",
    "mov r12, rax": "4989c4",
    "mov r13d, eax": "4189c5",
    "mov edi, N": "bf",
    "mov esi, N": "be",
    "mov edx, N": "ba",
    "mov r8d, N": "41b8",
    "lea rdi, [rbx+N]": "488dbb",
    "lea rsi, [rbx+N]": "488db3",
    "mov rax, [rbx+N]": "488b83",
    "call [rbx+N]": "ff93",
    "test eax": "85c0",
    "test r12": "4d85e4",
    "test r13d": "4585ed",
    "jz N": "0f84",
    "jmp rax": "ffe0",
}


class ThreadImage(NamedTuple):
    """The thread starts at the first byte of `content`, and gets that address as its argument."""

    content: bytes
    table: int
    """The offset at which the addresses of `FUNCTIONS` are to be written. The code ends here."""
    thread_id: int
    """The offset of some room for a `pthread_t`."""


def thread_image(source: str) -> ThreadImage:
    text = "".join(f"{each}\0" for each in (*_TEXTS, source)).encode()
    code = _start_function(_FIRST_TEXT + len(text))
    content = code.ljust(_EVERY_SIGNAL, b"\0") + b"\xff" * _SIGNAL_SET_BYTES + text
    return ThreadImage(content, _TABLE, _THREAD_ID)


def _start_function(size: int) -> bytes:
    register_handler = [
        _op("mov rdi, rax"),
        _op("mov rsi, r12"),
        _call("PyFunction_New"),
        _op("mov rdx, rax"),
        _op("lea rdi, [rbx+N]", _text("{sN}")),
        _op("lea rsi, [rbx+N]", _text("after_in_child")),
        _op("mov eax, N", 0),  # none of its variable arguments is a float
        _call("Py_BuildValue"),
        _op("mov r14, rax"),
        _op("lea rdi, [rbx+N]", _text("posix")),
        _call("PyImport_AddModule"),
        _op("mov rdi, rax"),
        _op("lea rsi, [rbx+N]", _text("register_at_fork")),
        _call("PyObject_GetAttrString"),
        _op("mov rdi, rax"),
        _op("mov esi, N", 0),
        _op("mov edx, N", 0),
        _op("mov rcx, r14"),
        _unless_zero("rax", [_call("PyObject_VectorcallDict")]),
    ]
    protect_children = [
        _op("lea rdi, [rbx+N]", _text(_IN_CHILD)),
        _op("lea rsi, [rbx+N]", _text("posix")),
        _op("mov edx, N", _PY_FILE_INPUT),
        _call("Py_CompileString"),
        _unless_zero("rax", register_handler),
        _call("PyErr_Clear"),
    ]
    run_source = [
        _unless_zero("r13d", protect_children),
        _op("lea rdi, [rbx+N]", _SOURCE),
        _op("mov esi, N", _PY_FILE_INPUT),
        _op("mov rdx, r12"),
        _op("mov rcx, r12"),
        _op("mov r8d, N", 0),
        _call("PyRun_StringFlags"),
        _op("mov rdi, rax"),
        _call("Py_DecRef"),
        _call("PyErr_Clear"),
    ]
    with_the_gil = [
        _call("PyGILState_Ensure"),
        _call("PyGC_Disable"),
        _op("mov r13d, eax"),
        _call("PyDict_New"),
        _op("mov r12, rax"),
        _unless_zero("r12", run_source),
        _unless_zero("r13d", [_call("PyGC_Enable")]),
        _op("mov rdi, r12"),
        _call("Py_DecRef"),
        _op("mov edi, N", _GIL_UNLOCKED),
        _call("PyGILState_Release"),
    ]
    return b"".join(
        [
            _op("endbr64"),
            _op("push rbx, r12 to r15"),  # this also aligns the stack for calls
            _op("mov rbx, rdi"),
            _op("mov edi, N", signal.SIG_SETMASK),
            _op("lea rsi, [rbx+N]", _EVERY_SIGNAL),
            _op("mov edx, N", 0),
            _call("pthread_sigmask"),
            _call("pthread_self"),
            _op("mov rdi, rax"),
            _call("pthread_detach"),
            _call("Py_IsInitialized"),
            _unless_zero("eax", with_the_gil),
            _op("mov rdi, rbx"),
            _op("mov esi, N", size),
            _op("mov rax, [rbx+N]", _slot("munmap")),
            _op("pop r15 to r12, rbx"),
            _op("jmp rax"),
        ]
    )


def _op(instruction: str, *number: int) -> bytes:
    return bytes.fromhex(_INSTRUCTIONS[instruction]) + struct.pack(f"<{len(number)}i", *number)


def _slot(function: str) -> int:
    return _TABLE + _POINTER_BYTES * FUNCTIONS.index(function)


def _text(text: str) -> int:
    return _FIRST_TEXT + sum(len(each) + 1 for each in _TEXTS[: _TEXTS.index(text)])


def _call(function: str) -> bytes:
    return _op("call [rbx+N]", _slot(function))


def _unless_zero(register: str, body: list[bytes]) -> bytes:
    code = b"".join(body)
    return _op(f"test {register}") + _op("jz N", len(code)) + code
