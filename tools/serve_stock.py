"""Serves the task that TF_CONFIG names with stock TensorFlow. The argument, if any, is a text ConfigProto."""

import json
import os
import sys

import tensorflow.compat.v1 as tf
from google.protobuf import text_format

setting = json.loads(os.environ["TF_CONFIG"])
config = text_format.Parse(sys.argv[1], tf.ConfigProto()) if sys.argv[1:] else None
tf.train.Server(setting["cluster"], setting["task"]["type"], setting["task"]["index"], config=config).join()
