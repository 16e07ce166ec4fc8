#!/usr/bin/env bash
# Runs ratings.py on two Runnel parameter servers and two Runnel workers, and saves into ./checkpoints.
# PYTHON may name an interpreter that has TensorFlow 2.19.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
exec "${RUNNEL:-$here/../../build/runnel}" launch --chief --ps 2 --workers 2 -- "${PYTHON:-python3}" "$here/ratings.py" checkpoints
