"""Starts a fine-tuning job with the SDK's built-in trainer, under that package's interpreter.

Arguments: a kubeconfig and a namespace. It prints the runtimes' names, and later what the SDK
reads of the job once a line arrives on standard input.
"""

import json
import sys

from kubeflow import trainer as sdk
from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import options

config = KubernetesBackendConfig(config_file=sys.argv[1], namespace=sys.argv[2])
client = sdk.TrainerClient(config)
tuning = sdk.TorchTuneConfig(
    epochs=1, peft_config=sdk.LoraConfig(lora_rank=4), resources_per_node={"gpu": 1}
)
name = client.train(
    runtime="torchtune-qwen2.5-1.5b",
    initializer=sdk.Initializer(dataset=sdk.HuggingFaceDatasetInitializer("hf://team/chats/data")),
    trainer=sdk.BuiltinTrainer(config=tuning),
    options=[options.Name("job"), options.Annotations({"drawbar/ttl": "1h"})],
)
print(json.dumps(sorted(each.name for each in client.list_runtimes())), flush=True)
input()
job = client.get_job(name)
print(json.dumps([job.status, sorted(step.name for step in job.steps)]))
