#!/bin/sh
# Drawbar adds the flags for the job's size and address.
exec accelerate launch --mixed_precision no --dynamo_backend no train.py "$@"
