"""Runs TensorFlow models on NumPy arrays, without TensorFlow.

model = runnel.Model("my_model")
outputs = model.run({"x": x})
"""

from runnel._library import Error
from runnel._model import Model, Signature, TensorSpec
from runnel._threads import get_threads, set_threads

__all__ = ["Error", "Model", "Signature", "TensorSpec", "get_threads", "set_threads"]
