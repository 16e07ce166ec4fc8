"""Runs a session in Runnel's library, which cannot share a process with stock TensorFlow.

It reads pickled calls of `Session`'s methods from its input, and writes each result to its output.
"""

import ctypes
import pickle
import sys
from contextlib import ExitStack

from runnel._arrays import OwnedTensor, to_tensor
from runnel._library import Error, c, checked

c.TF_NewDeprecatedSession.restype = c.TF_NewSessionOptions.restype = ctypes.c_void_p


def call(function, *arguments):
    return checked(lambda status: function(*arguments, ctypes.c_void_p(status)))


def names(texts):
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


class Session:
    def open(self, config):
        options = ctypes.c_void_p(c.TF_NewSessionOptions())
        call(c.TF_SetConfig, options, config, ctypes.c_size_t(len(config)))
        self.handle = ctypes.c_void_p(call(c.TF_NewDeprecatedSession, options))
        c.TF_DeleteSessionOptions(options)

    def close(self):
        call(c.TF_DeleteDeprecatedSession, self.handle)

    def extend(self, graph):
        call(c.TF_ExtendGraph, self.handle, graph, ctypes.c_size_t(len(graph)))

    def run(self, feeds, fetches, targets):
        with ExitStack() as cleanup:
            values = [to_tensor(name, x, cleanup) for name, x in feeds.items()]
            results = (ctypes.c_void_p * len(fetches))()
            inputs = names(feeds), (ctypes.c_void_p * len(feeds))(*values), len(feeds)
            outputs = names(fetches), results, len(fetches)
            call(c.TF_Run, self.handle, None, *inputs, *outputs, names(targets), len(targets), None)
            return [OwnedTensor(x).to_array(name) for name, x in zip(fetches, results, strict=True)]


def main():
    session = Session()
    while sys.stdin.buffer.peek(1):
        method, *arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = None, getattr(session, method)(*arguments)
        except Error as error:
            reply = error.code, error.message
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
