# Two processes train one model on a batch that is sharded between them.
#
#   drawbar run examples/jax/job.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: sharded
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: jax
              image: registry.example.com/jax-example:1
              command: [python, train.py]
