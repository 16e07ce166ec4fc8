"""Runs TensorFlow models on NumPy arrays, without TensorFlow.

model = runnel.Model("my_model")
outputs = model.run({"x": x})
"""

from runnel._library import Error
from runnel._model import Model, TensorSpec

__all__ = ["Error", "Model", "TensorSpec"]
